package punch

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"tunneld/internal/base/tally"
	"tunneld/internal/testing/simnet"
)

func TestRoundsAreCountedByMethodAndResult(t *testing.T) {
	for _, c := range []struct {
		left, right simnet.Kind
		method      tally.Method
		result      tally.Result
	}{
		{simnet.Home, simnet.Home, tally.Candidates, tally.Punched},
		{simnet.Home, simnet.Sequential, tally.Predict, tally.Punched},
		{simnet.Home, simnet.Random, tally.Spray, tally.Punched},
		{simnet.Random, simnet.Random, tally.Candidates, tally.Missed},
		{simnet.Random, simnet.Random, tally.NoMethod, tally.Missed},
	} {
		simulate(t, 1, func(w *world) {
			a, b := w.nodes(c.left, c.right)
			link(a, b)
			time.Sleep(20 * time.Second)
			for _, n := range []*node{a, b} {
				assert.NotZero(t, n.config.Counters.Rounds[c.method][c.result].Load(), "%+v", c)
			}
		})
	}
}
