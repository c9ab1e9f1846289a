package firewall

import (
	"testing"

	"github.com/google/nftables/expr"
	"github.com/google/nftables/xt"
	"github.com/stretchr/testify/assert"
)

func TestRulesThatSingleOutOurMark(t *testing.T) {
	const ours = 0x1000
	for _, c := range []struct {
		value, mask uint32
		clashes     bool
	}{
		{0x1000, 0x1000, true},
		{0, 0xf000, true},
		{0x1000, 0xffffffff, true},
		{0x4000, 0x4000, false},
		{0, 0x4000, false},
		{0x1e00, 0x1f00, false},
		{0xca6c, 0xffffffff, false},
	} {
		info := xt.Unknown(append(native(c.value), native(c.mask)...))
		for _, r := range []rule{
			all(meta(expr.MetaKeyMARK), masked(native(c.mask)...), is(c.value)),
			{&expr.Match{Name: "mark", Info: &info}},
		} {
			assert.Equal(t, c.clashes, matchesMark(r, ours), "%#x/%#x", c.value, c.mask)
		}
	}
	assert.False(t, matchesMark(all(meta(expr.MetaKeyIIFGROUP), is(ours)), ours))
}
