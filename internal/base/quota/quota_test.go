package quota

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestCounts(t *testing.T) {
	var c Counts[string]
	assert.True(t, c.Take("a", 1))
	assert.False(t, c.Take("a", 1))
	assert.True(t, c.Take("b", 1))
	c.Give("a")
	c.Give("b")
	assert.Empty(t, c.held)
}

func TestRatesForgetThoseWhoHaveRested(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r Rates[int]
		for party := range 100 {
			assert.True(t, r.Allow(party, 1, 1))
			assert.False(t, r.Allow(party, 1, 1))
			time.Sleep(time.Second)
		}
		assert.LessOrEqual(t, len(r.limiters), 3)
	})
}
