package names

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOutsidersShareABoundedNumberOfLookups(t *testing.T) {
	var w waiting
	flood := func(asker netip.Addr) (taken int) {
		for range 2 * maxLookups {
			if w.take(asker) {
				taken++
			}
		}
		return taken
	}
	a := netip.MustParseAddr("10.0.0.1")
	b, c := a.Next(), a.Next().Next()
	assert.Equal(t, []int{64, 64, 0}, []int{flood(a), flood(b), flood(c)})
	w.give(a)
	assert.Equal(t, 1, flood(c))
}
