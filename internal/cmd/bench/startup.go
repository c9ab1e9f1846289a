//go:build linux

package main

import (
	"time"

	"tunneld/internal/lab"
)

// milestones count from the start of a new machine's daemon.
type milestones struct{ joined, reply, direct time.Duration }

func startup(t lab.T, s settings) {
	rounds := make([]milestones, s.rounds)
	for i := range rounds {
		lab.Scope(t, func(t lab.T) { rounds[i] = timeJoin(t) })
	}
	results := table[milestones]{
		{"joined s", func(m milestones) float64 { return m.joined.Seconds() }},
		{"first reply s", func(m milestones) float64 { return m.reply.Seconds() }},
		{"direct s", func(m milestones) float64 { return m.direct.Seconds() }},
	}
	results.header()
	results.row("tunneld", rounds...)
}

func timeJoin(t lab.T) (m milestones) {
	l := lab.New(t, lab.Options{RTT: 40 * time.Millisecond})
	session := l.Host("server", lab.Public).Boot().HostSession()
	b, machine := session.Join(l.Host("b", lab.Home)), l.Host("a", lab.Home)

	start := time.Now()
	a := session.Join(machine)
	m.joined = time.Since(start)
	a.AwaitPing(b.Self.IPv4)
	m.reply = time.Since(start)
	a.AwaitDirect(b)
	m.direct = time.Since(start)
	return m
}
