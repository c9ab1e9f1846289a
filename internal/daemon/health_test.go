package daemon

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
)

func TestAChangeThatNeverEndsIsUnhealthy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := &daemon{turn: make(chan struct{}, 1)}
		healthAfter := func(wait time.Duration) error {
			time.Sleep(wait)
			_, err := d.health(t.Context(), api.None{})
			return err
		}
		require.True(t, d.takeTurn(t.Context()))
		require.NoError(t, healthAfter(maxTurn))
		require.ErrorContains(t, healthAfter(time.Second), "running for 3m1s")
		d.endTurn()
		require.NoError(t, healthAfter(time.Hour))
	})
}
