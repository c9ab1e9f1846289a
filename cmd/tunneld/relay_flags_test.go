package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"tunneld/internal/base/settings"
)

func TestParseRelayLimit(t *testing.T) {
	for text, want := range map[string]int64{
		"20Mbit/s": 2.5e6, "20 mbps": 2.5e6, "20mbit": 2.5e6, "2MB/s": 2e6, "1.5 MiB": 3 << 19, "1Gbps": 125e6, "None": -1, "0": -1,
		"": 0, "20": 0, "20M": 0, "-1MB": 0, "1kbit": 0, "1.2.3MB": 0, "99999GB": 0,
	} {
		got, err := parseRelayLimit(text)
		assert.Equal(t, want, got, text)
		assert.Equal(t, want == 0, err != nil, text)
	}
}

func TestParseListenAddress(t *testing.T) {
	for text, want := range map[string]string{
		"443": ":443", ":443": ":443", "[::1]:443": "[::1]:443", "localhost:443": "localhost:443",
		"": "", ":0": "", ":70000": "", "192.0.2.1": "", "a b:443": "", "https://example.com:443": "",
	} {
		got, err := parseListenAddress(text)
		assert.Equal(t, want, got, text)
		assert.Equal(t, want == "", err != nil, text)
	}
}

func FuzzRelayFlags(f *testing.F) {
	f.Add("20Mbit/s")
	f.Add("[::1]:443")
	f.Fuzz(func(t *testing.T, text string) {
		if limit, err := parseRelayLimit(text); err == nil {
			assert.True(t, limit == -1 || limit >= int64(settings.MinRate) && limit <= int64(settings.MaxRate))
			again, err := parseRelayLimit(settings.Rate(max(limit, 0)).String())
			assert.NoError(t, err)
			assert.Equal(t, limit, again)
		}
		if address, err := parseListenAddress(text); err == nil {
			again, _ := parseListenAddress(address)
			assert.Equal(t, address, again)
		}
	})
}
