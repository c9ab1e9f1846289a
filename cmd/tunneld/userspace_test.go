package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
)

var socksAddresses = map[string]string{
	"1080": "127.0.0.1:1080", "\tLocalHost:1080\n": "127.0.0.1:1080", "[::1]:9": "[::1]:9", ":1080": "[::]:1080",
	"0.0.0.0:1080": "0.0.0.0:1080", "": "", "0": "", "65536": "", "nas:1080": "", "127.0.0.1": "",
}

func TestParseSocks(t *testing.T) {
	for text, want := range socksAddresses {
		if got, err := parseSocks(text); want == "" {
			require.Error(t, err, text)
		} else {
			assert.Equal(t, want, got.String())
		}
	}
}

func TestExposeTakesOnePortOrTwo(t *testing.T) {
	s := answering(t, api.Expose, func(e api.Exposure) (api.Exposed, error) { return api.Exposed{Ports: []api.Exposure{e}}, nil })
	assert.Regexp(t, "\n80 +localhost:80\n", s.run("expose", "80").stdout)
	assert.Regexp(t, "\n80 +localhost:8080\n", s.run("expose", "80:8080").stdout)
	for _, text := range []string{"0", "http", "80:", ":80", "80:65536", "80:nas:80"} {
		assert.Equal(t, exitUsage, s.run("expose", text).exit, text)
	}
}

func FuzzUserspaceArguments(f *testing.F) {
	for text := range socksAddresses {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if address, err := parseSocks(text); err == nil && address.IsValid() {
			assert.NotZero(t, address.Port())
		}
		if e, err := parseExposure(text); err == nil {
			assert.NotZero(t, min(e.Port, e.LocalPort))
		}
	})
}
