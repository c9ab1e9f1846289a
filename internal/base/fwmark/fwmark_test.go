package fwmark

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheDefaultMarkIsNobodyElses(t *testing.T) {
	for program, bits := range map[string]Mark{
		"kube-proxy": 0xc000, "netavark": 0x2000, "Calico": 0xffff0000, "Cilium": 0xffff0fff,
		"Amazon VPC CNI": 0x80, "Tailscale": 0xff0000, "wg-quick": 51820,
	} {
		assert.Zero(t, Default&bits, program)
	}
}

func FuzzParseMark(f *testing.F) {
	for _, text := range []string{"0x1000", "16", "0", "-1", "0x100000000", "0x10/0x10", ""} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		mark, err := Parse(text)
		if err != nil {
			return
		}
		require.NotZero(t, mark, "every packet has that")
		again, err := Parse(mark.String())
		require.NoError(t, err)
		assert.Equal(t, mark, again)
	})
}
