package node

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/feature/stream"
	"tunneld/internal/session/store"
	"tunneld/internal/testing/simnet"
)

// pair returns the host of a session without servers, and a member linked to it.
func (w *world) pair() (host, a *machine) {
	host = w.machine("host", simnet.Public).mustHost(store.Hosting{Direct: true})
	a = w.machine("a", simnet.Home).mustJoin(host.invite(1, time.Hour))
	time.Sleep(time.Second)
	return host, a
}

func TestUsersLeaveStreamsForPackets(t *testing.T) {
	simulate(t, func(w *world) {
		host, a := w.pair()
		host.serveEcho()
		for range stream.MaxOpen {
			s, err := a.Streams.Open(w.Context(), host.id(), echoHeader)
			require.NoError(w, err)
			defer s.Close()
		}
		_, err := a.Streams.Open(w.Context(), host.id(), echoHeader)
		assert.ErrorContains(w, err, "the limit")
		a.reaches(host, time.Second)
	})
}
