package api

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestParseDestination(t *testing.T) {
	for text, want := range map[string]string{
		"\tEXIT\n": "exit", "10.0.0.0/8": "10.0.0.0/8", "192.168.1.7": "192.168.1.7/32", "FD00:0::/64": "fd00::/64",
	} {
		d, err := ParseDestination(text)
		require.NoError(t, err)
		assert.Equal(t, want, d.String())
	}
	for text, want := range map[string]string{
		"": "neither", "10.0.0.0/33": "neither", "::ffff:10.0.0.0/104": "neither", "fe80::1%eth0": "neither",
		"::/0": "write `exit`", "128.0.0.0/1": "share of the whole internet", "10.1.2.3/16": "write 10.1.0.0/16",
		"127.0.0.0/8": "cannot be routed", "169.254.0.0/16": "cannot be routed", "ff02::/16": "cannot be routed",
	} {
		_, err := ParseDestination(text)
		assert.ErrorContains(t, err, want, text)
	}
}

func FuzzParseDestination(f *testing.F) {
	for _, seed := range []string{"exit", "10.0.0.0/8", "fd00::1", "10.1.2.3/16"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if d, err := ParseDestination(text); err == nil {
			again, err := ParseDestination(d.String())
			require.NoError(t, err)
			assert.Equal(t, d, again)
		}
	})
}
