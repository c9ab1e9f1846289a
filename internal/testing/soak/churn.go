//go:build linux

package main

import (
	"bytes"
	"fmt"
	"net/netip"

	"tunneld/internal/testing/lab"
)

const echoPort = 7

const allowAll = `[[allow]]
from = ["*"]
to = ["*"]
ports = ["*"]
`

// A session has a server, a host and a member that stay up, and a visitor that
// never does for long.
type session struct {
	*lab.Session
	t       lab.T
	lab     *lab.Lab
	server  *watch
	home    *lab.Router // the member's
	member  *lab.Node
	visitor *lab.Node
}

func newSession(t lab.T) *session {
	l := lab.New(t, lab.Options{})
	server := l.Host("server", lab.Public)
	process, locator := server.Rendezvous("--metrics", metricsAt)
	s := &session{t: t, lab: l, server: &watch{host: server, process: process}, home: l.Router("home", lab.Home)}
	s.Session = l.Host("host", lab.Home).Boot("--metrics", metricsAt).HostSession("--rendezvous", locator)
	s.member = s.Join(s.home.Host("member"), "--metrics", metricsAt)
	s.visitor = l.Host("visitor", lab.Home).Boot()
	s.Host.ServeEcho(echoPort)
	s.member.ServeEcho(echoPort)
	return s
}

func (s *session) watches() []*watch {
	return []*watch{s.server, {host: s.Host.Host, process: s.Host.Daemon}, {host: s.member.Host, process: s.member.Daemon}}
}

// cycle ends as it began, so whatever it leaves behind has leaked.
func (s *session) cycle(n int) {
	name := fmt.Sprint("visitor", n)
	s.visitor.Up(s.Host.Invite(), "--name", name)
	s.talk()
	s.Host.Tunneld("policy", "set", "-").Input(allowAll).Must()
	s.visitor.Restart()
	s.talk()
	s.home.Forget()
	s.lab.Cut(s.visitor.Host, s.member.Host)
	s.talk()
	s.lab.Heal()
	s.visitor.Tunneld("down").Must()
	s.visitor.Up()
	s.talk()
	s.Host.Tunneld("policy", "clear").Must()
	s.Host.Tunneld("members", "remove", name).Must()
	s.visitor.Tunneld("leave", "--local").Must()
}

// talk sends TCP each way between every two nodes.
func (s *session) talk() {
	for _, pair := range [][2]*lab.Node{{s.member, s.Host}, {s.visitor, s.Host}, {s.visitor, s.member}} {
		from, to := pair[0], pair[1].Self.IPv4
		from.AwaitPing(to)
		conn, err := from.Dial(netip.AddrPortFrom(to, echoPort))
		must(s.t, err)
		message := bytes.Repeat([]byte("soak"), 16<<10)
		reply, err := lab.Echo(conn, message)
		conn.Close()
		must(s.t, err)
		if !bytes.Equal(message, reply) {
			s.t.Fatalf("the echo from %s to %s differs", to, from.Name)
		}
	}
}

func must(t lab.T, err error) {
	if err != nil {
		t.Fatalf("%v", err)
	}
}
