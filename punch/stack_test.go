package punch

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/testing/simnet"
)

// Jitter decides which family's Hello binds last.
func TestADualStackNodeSoonMeasuresItsNAT(t *testing.T) {
	for seed := range *seeds {
		simulate(t, seed, func(w *world) {
			w.SetJitter(5 * time.Millisecond)
			host := w.Host("a", simnet.Home)
			host.SetStack(simnet.DualStack)
			a := w.node(host)
			time.Sleep(time.Second)

			checkup, err := a.Checkup(w.t.Context())
			require.NoError(w.t, err, "seed %d", seed)
			assert.Equal(w.t, NATStable, checkup.NAT)
		})
	}
}
