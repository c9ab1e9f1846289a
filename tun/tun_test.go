package tun

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestNames(t *testing.T) {
	for _, name := range []string{"tunnel0", "t", "home-lab_2.vpn", strings.Repeat("a", 15)} {
		assert.NoError(t, validateName(name))
	}
	for _, name := range []string{"", ".", "..", "a/b", "a b", "a:1", "tun%d", "-x", "all", "a\n", "é", strings.Repeat("a", 16)} {
		assert.ErrorIs(t, validateName(name), ErrInvalidName, "%q", name)
	}
}

func TestOpenRefusesBadConfigs(t *testing.T) {
	for want, config := range map[string]Config{
		"MTU of 1279":    {Name: "t", MTU: minMTU - 1},
		"MTU of 9001":    {Name: "t", MTU: maxMTU + 1},
		"invalid Prefix": {Name: "t", MTU: minMTU, Addrs: make([]netip.Prefix, 1)},
		"224.0.0.1/4":    {Name: "t", MTU: minMTU, Addrs: []netip.Prefix{netip.MustParsePrefix("224.0.0.1/4")}},
	} {
		_, err := Open(config)
		assert.ErrorContains(t, err, want)
	}
}
