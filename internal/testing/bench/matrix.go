//go:build linux

package main

import (
	"fmt"
	"time"

	"tunneld/internal/testing/lab"
)

const (
	internetRTT = 40 * time.Millisecond
	// punchLimit is how long a pair has to go direct.
	punchLimit = 10 * time.Second
)

// milestones count from the start of a new machine's daemon. direct is 0 for a
// pair that stayed relayed.
type milestones struct{ reply, direct time.Duration }

func matrix(t lab.T, _ settings) {
	kinds := []lab.Kind{lab.Public, lab.Cone, lab.Home, lab.Leaky, lab.Sequential, lab.Random}
	fmt.Printf("%-24s%16s%16s\n", "", "first reply s", "direct s")
	row := func(left, right lab.Kind) {
		var m milestones
		lab.Scope(t, func(t lab.T) { m = timeJoin(t, left, right) })
		direct := "relayed"
		if m.direct > 0 {
			direct = fmt.Sprintf("%.2f", m.direct.Seconds())
		}
		fmt.Printf("%-24s%16.2f%16s\n", left+" to "+right, m.reply.Seconds(), direct)
	}
	for i, left := range kinds {
		for _, right := range kinds[i:] {
			row(left, right)
		}
	}
	row(lab.Web, lab.Home)
}

func timeJoin(t lab.T, left, right lab.Kind) (m milestones) {
	l := lab.New(t, lab.Options{RTT: internetRTT})
	session := l.Host("server", lab.Public).Boot().HostSession("--listen-tcp", ":443")
	b, machine := session.Join(l.Host("b", right)), l.Host("a", left)

	start := time.Now()
	a := session.Join(machine)
	a.AwaitPing(b.Self.IPv4)
	m.reply = time.Since(start)
	for time.Since(start) < punchLimit {
		if a.IsDirect(b) {
			m.direct = time.Since(start)
			break
		}
	}
	return m
}
