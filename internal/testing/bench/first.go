//go:build linux

package main

import (
	"bytes"
	"time"

	"tunneld/internal/api"
	"tunneld/internal/testing/lab"
)

// farRTT is long enough that the daemons' own work hardly counts.
const farRTT = 100 * time.Millisecond

// An opening is the round trips that a first packet took. The node with the lower
// ID settles ties, so it matters which one sends.
type opening struct{ fromLower, fromHigher float64 }

var openingColumns = table[opening]{
	{"from lower ID", func(o opening) float64 { return o.fromLower }},
	{"from higher ID", func(o opening) float64 { return o.fromHigher }},
}

func firstPacket(t lab.T, s settings) {
	openingColumns.header()
	rounds := make([]opening, s.rounds)
	for i := range rounds {
		lab.Scope(t, func(t lab.T) { rounds[i].fromLower = timeFirstPacket(t, true) })
		lab.Scope(t, func(t lab.T) { rounds[i].fromHigher = timeFirstPacket(t, false) })
	}
	openingColumns.row("round trips", rounds...)
}

// timeFirstPacket pings an idle peer: one to which `tunneld ping` has proven a
// direct path, but with which there has never been a link, and so no keys.
func timeFirstPacket(t lab.T, fromLower bool) float64 {
	l, _, a, b := setup{rtt: farRTT}.members(t)
	if lower := bytes.Compare(a.Self.ID[:], b.Self.ID[:]) < 0; lower != fromLower {
		a, b = b, a
	}
	l.Await("a direct path", func() bool {
		a.Tunneld("ping", "--count", "1", b.Name).Try() // a may not have heard of b yet
		return a.Peer(b).Path == api.PathDirect && b.Peer(a).Path == api.PathDirect
	})
	if peer := a.Peer(b); peer.TxBytes+peer.RxBytes > 0 {
		t.Fatalf("%s is not idle: %+v", b.Name, peer)
	}
	const wayBack = 0.5
	return float64(medianPing(t, a.Host, b.Self.IPv4, 1))/float64(farRTT) - wayBack
}
