//go:build linux

package main

import (
	"time"

	"tunneld/internal/testing/lab"
)

func silences(t lab.T, s settings) {
	results := table[time.Duration]{{"silence s", time.Duration.Seconds}}
	results.header()
	for _, fault := range lab.Faults() {
		rounds := make([]time.Duration, s.rounds)
		for i := range rounds {
			lab.Scope(t, func(t lab.T) { rounds[i] = timeSilence(t, fault) })
		}
		results.row(fault.Name, rounds...)
	}
	rounds := make([]time.Duration, s.rounds)
	for i := range rounds {
		lab.Scope(t, func(t lab.T) { rounds[i] = timeRelaySilence(t) })
	}
	results.row("a member relay is killed", rounds...)
}

func timeSilence(t lab.T, fault lab.Fault) time.Duration {
	pair := lab.New(t, lab.Options{RTT: internetRTT}).DirectPair()
	pings := pair.A.StartPings(pair.B.Self.IPv4, 20*time.Millisecond)
	pings.AwaitReplies(10)
	fault.Cause(pair)
	pings.AwaitReplies(50)
	return pings.Stop().Silence
}
