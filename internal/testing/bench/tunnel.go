//go:build linux

package main

import (
	"net"
	"net/netip"
	"time"

	"tunneld/internal/testing/lab"
)

// A setup is the network beneath a tunnel, and how tunneld runs on it.
type setup struct {
	rtt      time.Duration
	wire     bool // see lab.Wire
	noAES    bool // the daemons see a processor without AES instructions
	relayed  bool
	byMember bool // a member relays, and the server is dead
}

// hosts makes a lab with the two ends of a tunnel.
func (s setup) hosts(t lab.T) (l *lab.Lab, a, b *lab.Host) {
	l = lab.New(t, lab.Options{RTT: s.rtt})
	a, b = l.Host("a", lab.Public), l.Host("b", lab.Public)
	for _, h := range []*lab.Host{a, b} {
		if s.wire {
			l.Wire(h)
		}
		if s.noAES {
			h.Env = append(h.Env, "GODEBUG=cpu.aes=off")
		}
	}
	return l, a, b
}

// members makes the two hosts members of a session that a third hosts.
func (s setup) members(t lab.T) (l *lab.Lab, server, a, b *lab.Node) {
	l, left, right := s.hosts(t)
	session := l.Host("server", lab.Public).Boot().HostSession()
	return l, session.Host, session.Join(left), session.Join(right)
}

// A tunnel joins two public hosts, by whichever software.
type tunnel struct {
	lab      *lab.Lab
	from, to *lab.Host
	target   netip.Addr // of to, inside the tunnel
	mtu      int
	daemons  []*lab.Process
}

func tunneldTunnel(t lab.T, s setup) tunnel {
	l, server, a, b := s.members(t)
	daemons := []*lab.Process{a.Daemon, b.Daemon}
	if s.relayed {
		l.Cut(a.Host, b.Host)
		a.AwaitPing(b.Self.IPv4)
		relay := server
		if s.byMember {
			relay = joinRelay(l, server, "hub")
			l.Await("the relay to be known", func() bool { return knowsRelays(1, a, b) })
			server.Daemon.Kill()
			awaitVia(l, a, b, relay)
		}
		daemons = append(daemons, relay.Daemon)
	} else {
		a.AwaitDirect(b)
	}

	name := a.Status().Interface
	var device *net.Interface
	a.Must(func() (err error) {
		device, err = net.InterfaceByName(name)
		return err
	})
	return tunnel{l, a.Host, b.Host, b.Self.IPv4, device.MTU, daemons}
}
