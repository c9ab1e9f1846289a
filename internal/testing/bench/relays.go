//go:build linux

package main

import (
	"slices"
	"time"

	"tunneld/internal/api"
	"tunneld/internal/testing/lab"
)

// joinRelay adds a public machine to a session, as a relay.
func joinRelay(l *lab.Lab, host *lab.Node, name string) *lab.Node {
	relay := l.Host(name, lab.Public).Boot()
	relay.Up(host.Invite())
	host.Tunneld("relays", "add", name).Must()
	return relay
}

func knowsRelays(count int, nodes ...*lab.Node) bool {
	return !slices.ContainsFunc(nodes, func(n *lab.Node) bool { return len(lab.JSON[api.Relays](n.Host, "relays").Relays) < count })
}

func awaitVia(l *lab.Lab, a, b, relay *lab.Node) {
	l.Await("a path via "+relay.Name, func() bool {
		return a.Ping(b.Self.IPv4) && a.Peer(b).Via == relay.Name && b.Peer(a).Via == relay.Name
	})
}

// timeRelaySilence kills the relay in use, in a session that has another and no server.
func timeRelaySilence(t lab.T) time.Duration {
	l := lab.New(t, lab.Options{RTT: internetRTT})
	session := l.Host("host", lab.Public).Boot().HostSession("--direct")
	a, b := session.Join(l.Host("a", lab.Random)), session.Join(l.Host("b", lab.Random))
	relay := joinRelay(l, session.Host, "hub")
	awaitVia(l, a, b, relay)
	session.Host.Tunneld("relays", "add", "host").Must()

	pings := a.StartPings(b.Self.IPv4, 20*time.Millisecond)
	pings.AwaitReplies(100)
	awaitVia(l, a, b, relay)
	relay.Daemon.Kill()
	pings.AwaitReplies(50)
	return pings.Stop().Silence
}
