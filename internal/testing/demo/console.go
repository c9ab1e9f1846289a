//go:build linux

package main

import (
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"strings"
	"time"

	"tunneld/internal/api"
	"tunneld/internal/base/splice"
	"tunneld/internal/testing/lab"
)

const (
	consoleTime = time.Hour
	echoPort    = 5432
)

const companyPolicy = `# Everyone reaches the web servers.
[[allow]]
from = ["*"]
to = ["tag:web"]
ports = ["tcp:80", "tcp:443", "icmp"]

[[allow]]
from = ["tag:web"]
to = ["tag:db"]
ports = ["tcp:5432"]

[[allow]]
from = ["tag:ops"]
to = ["*", "192.168.50.0/24"]
ports = ["*"]

[[test]]
from = "laptop"
to = "db-1"
port = "tcp:5432"
expect = "deny"
`

// leaveUp makes a small company's network, and lends its console to this machine's loopback.
func leaveUp(t lab.T) {
	l := lab.New(t, lab.Options{RTT: 20 * time.Millisecond})
	admin := l.Host("ops", lab.Random)
	_, locator := l.Host("rendezvous", lab.Public).Rendezvous()
	ops := admin.Boot().HostSession("--rendezvous", locator).Host
	join := func(name string, site lab.Kind, terms ...string) *lab.Node {
		n := l.Host(name, site).Boot()
		n.Up(ops.Invite(terms...))
		n.ServeEcho(echoPort)
		return n
	}
	office := join("office", lab.Home, "--tag", "router")
	peers := []*lab.Node{
		join("web-1", lab.Public, "--tag", "web,prod"), join("db-1", lab.Public, "--tag", "db,prod"), office,
		join("laptop", lab.Random, "--user", "dev@example.org", "--lasts", "30d"),
	}
	join("tablet", lab.Home, "--user", "sales@example.org", "--approve")
	office.IP("addr add 192.168.50.1/24 dev eth0")
	office.Tunneld("routes", "offer", "192.168.50.0/24").Must()
	for _, line := range []string{"members tag ops ops", "routes approve office 192.168.50.0/24", "dns add wiki tag:web", "set --flow-log"} {
		ops.Tunneld(strings.Fields(line)...).Must()
	}
	ops.Tunneld("policy", "set", "-").Input(companyPolicy).Must()

	door, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatalf("%v", err)
	}
	defer door.Close()
	link := lab.JSON[api.ConsoleLink](ops.Host, "console")
	inner := netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), link.Port)
	go lend(door, ops, inner)
	fmt.Printf("Six machines run in network namespaces, for an hour or until Ctrl-C. Open the admin's console:\n\n  %s\n\n",
		strings.Replace(link.Link, inner.String(), door.Addr().String(), 1))

	for end := time.Now().Add(consoleTime); time.Now().Before(end); time.Sleep(time.Second) {
		for _, peer := range peers {
			go chat(ops, peer)
		}
	}
}

func lend(door net.Listener, to *lab.Node, at netip.AddrPort) {
	for {
		outer, err := door.Accept()
		if err != nil {
			return
		}
		inner, err := to.Dial(at)
		if err != nil {
			outer.Close()
			continue
		}
		go splice.Join(outer.(*net.TCPConn), inner.(*net.TCPConn)) //nolint:errcheck // The browser sees a failure.
	}
}

// chat ignores failures, since the console's user may change anything.
func chat(from, to *lab.Node) {
	if conn, err := from.Dial(netip.AddrPortFrom(to.Self.IPv4, echoPort)); err == nil {
		defer conn.Close()
		_, _ = lab.Echo(conn, make([]byte, 1+rand.IntN(100_000)))
	}
}
