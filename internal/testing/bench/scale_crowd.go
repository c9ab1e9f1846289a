//go:build linux

package main

import (
	"errors"
	"net/netip"
	"sync"
	"sync/atomic"

	"tunneld/identity"
	"tunneld/internal/machine/websock"
	"tunneld/internal/session/roster"
	"tunneld/internal/testing/lab"
	"tunneld/punch"
	"tunneld/rendezvous"
)

// crowdRange is routed to the loopback of the server's machine. The server's
// limits on each source apply to it, which they do not to 127.0.0.0/8.
var crowdRange = netip.MustParsePrefix("198.19.0.0/16")

// A crowd is members that have the daemon's own socket and rendezvous client,
// and no tunnel or store. They share their rosters, so each update is verified
// once.
type crowd struct {
	host    *lab.Host
	last    netip.Addr // handed out
	members []*member
	ports   []*sharedPort

	mu    sync.Mutex
	steps map[step]*roster.Roster
}

type step struct {
	from   *roster.Roster
	update string
}

type member struct {
	traffic
	roster atomic.Pointer[roster.Roster]
	socket *punch.Socket
	client *rendezvous.Client
}

func newCrowd(t lab.T, host *lab.Host) *crowd {
	host.IP("route add local %s dev lo src %s", crowdRange, host.Addr)
	c := &crowd{host: host, last: crowdRange.Addr(), steps: make(map[step]*roster.Roster)}
	t.Cleanup(func() { _ = c.close() })
	return c
}

// add brings a member online, at an address of its own.
func (c *crowd) add(key identity.Key, r *roster.Roster) (err error) {
	if len(c.members)%membersPerPort == 0 {
		port, err := newSharedPort(c.host)
		if err != nil {
			return err
		}
		c.ports = append(c.ports, port)
	}
	c.last = c.last.Next()
	m := new(member)
	network := hostNetwork{c.host, c.last, &m.traffic, c.ports[len(c.ports)-1]}
	m.roster.Store(r)
	m.socket, err = punch.Listen(punch.Config{
		Key: key, Session: r.Session(), Network: network,
		Admit:      func(identity.ID, []byte) bool { return false },
		Deliver:    func(identity.ID, [][]byte) {},
		DialStream: websock.Dialer{Network: network}.Dial,
	})
	if err != nil {
		return err
	}
	server := r.Servers()[0]
	carrier := m.socket.AddServer(server.ID, server.Addrs, server.TCP)
	m.client = rendezvous.Dial(rendezvous.ClientConfig{
		Key: key, Session: r.Session(), Server: server,
		Carrier: carrier, Mended: carrier.Mended(),
		Roster:  m.roster.Load,
		Apply:   func(update roster.Update) error { return c.apply(m, update) },
		Private: m.socket.Private,
	})
	c.members = append(c.members, m)
	return nil
}

func (c *crowd) apply(m *member, update roster.Update) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := step{m.roster.Load(), string(update)}
	if c.steps[s] == nil {
		next, err := s.from.Apply(update)
		if err != nil {
			return err
		}
		c.steps[s] = next
	}
	m.roster.Store(c.steps[s])
	return nil
}

// totals is the traffic of several members.
type totals struct{ messages, notes, bindings, handshakes, streams int64 }

func total(members []*member) (sum totals) {
	for _, m := range members {
		sum.messages += m.messages.Load()
		sum.notes += m.notes.Load()
		sum.bindings += m.bindings.Load()
		sum.handshakes += m.handshakes.Load()
		sum.streams += m.streams.Load()
	}
	return sum
}

// allHold reports whether something is true of every member's roster.
func (c *crowd) allHold(holds func(*roster.Roster) bool) bool {
	var checked *roster.Roster
	for _, m := range c.members {
		r := m.roster.Load()
		if r != checked && !holds(r) {
			return false
		}
		checked = r
	}
	return true
}

func (c *crowd) close() (err error) {
	for _, m := range c.members {
		err = errors.Join(err, m.client.Close(), m.socket.Close())
	}
	for _, port := range c.ports {
		err = errors.Join(err, port.Close())
	}
	c.members, c.ports = nil, nil
	return err
}
