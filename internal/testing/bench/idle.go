//go:build linux

package main

import (
	"fmt"
	"time"

	"tunneld/internal/testing/lab"
)

const idleSpan = time.Minute

// idle watches a member that has a peer, and has not used it.
func idle(t lab.T, _ settings) {
	l := lab.New(t, lab.Options{})
	session := l.Host("server", lab.Public).Boot().HostSession()
	a, b := session.Join(l.Host("a", lab.Public)), session.Join(l.Host("b", lab.Public))
	l.Await("a to learn of b", func() bool { return a.Peer(b).Online })

	tap, before := l.Core.Tap(), a.Daemon.Usage()
	time.Sleep(idleSpan)
	after, toPeer := a.Daemon.Usage(), 0
	for _, packet := range tap.Stop() {
		if packet.From == a.Addr && packet.To == b.Addr {
			toPeer++
		}
	}
	fmt.Printf("%.3f%% of a core, %.1f MB private, %.1f MB resident, %d packets to the unused peer\n",
		100*(after.CPU-before.CPU).Seconds()/idleSpan.Seconds(), megabytes(after.Private), megabytes(after.Resident), toPeer)
}
