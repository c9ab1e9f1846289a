package punch

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/testing/simnet"
)

func TestMendedFollowsOnlyLoss(t *testing.T) {
	for name, test := range map[string]struct {
		trouble func(*world)
		mends   bool
	}{
		"loss":     {func(w *world) { w.SetLoss(1) }, true},
		"slowness": {func(w *world) { w.SetLatency(2 * time.Second) }, false},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 1, func(w *world) {
				srv := w.node(w.Host("a", simnet.Home)).servers[0]
				require.True(w.t, within(5*time.Second, func() bool { return srv.Status().Bound }))
				test.trouble(w)
				for range 5 {
					_, _ = srv.WriteTo([]byte{0x40}, nil)
					time.Sleep(time.Second)
				}
				require.Empty(w.t, srv.Mended())
				w.SetLoss(0)
				assert.Equal(w.t, test.mends, within(3*time.Second, func() bool { return len(srv.Mended()) > 0 }))
			})
		})
	}
}
