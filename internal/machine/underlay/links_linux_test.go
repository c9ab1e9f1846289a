package underlay

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/vishvananda/netlink"
)

func TestAnInterruptedDumpIsRepeated(t *testing.T) {
	interrupted := func(times int) func() ([]string, error) {
		return func() ([]string, error) {
			if times--; times >= 0 {
				return []string{"some"}, netlink.ErrDumpInterrupted
			}
			return []string{"all"}, nil
		}
	}
	items, err := Dump(interrupted(maxDumps - 1))
	assert.NoError(t, err)
	assert.Equal(t, []string{"all"}, items)
	_, err = Dump(interrupted(maxDumps))
	assert.ErrorIs(t, err, netlink.ErrDumpInterrupted)
}
