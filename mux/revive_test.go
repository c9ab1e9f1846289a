package mux

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestReviveResendsWhatAnOutageLost(t *testing.T) {
	eitherWay(t, func(t *testing.T, n *testNet, a, b *Mux) {
		s := mustOpen(t, a, b, echoHeader)
		assertEchoes(t, s)
		n.setLoss(1)
		require.NoError(t, s.Send([]byte("lost")))
		time.Sleep(40 * time.Second)

		n.setLoss(0)
		healed := time.Now()
		a.Revive(b.self)
		_, err := s.Next()
		require.NoError(t, err)
		assert.Less(t, time.Since(healed), 3*testRTT)
	})
}

func TestReviveDialsAgain(t *testing.T) {
	eitherWay(t, func(t *testing.T, n *testNet, a, b *Mux) {
		const outage = 7 * time.Second
		n.setLoss(1)
		start := time.Now()
		time.AfterFunc(outage, func() {
			n.setLoss(0)
			a.Revive(b.self)
		})
		mustOpen(t, a, b, echoHeader)
		assert.Less(t, time.Since(start), outage+3*testRTT)
	})
}
