package endpoint

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var endpoints = map[string]string{ // "" if refused
	" Example.ORG ": "example.org:1", "example.org:99": "example.org:99", "192.0.2.1": "192.0.2.1:1",
	"2001:db8::1": "[2001:db8::1]:1", "[2001:db8::1]": "[2001:db8::1]:1", "[2001:db8::1]:99": "[2001:db8::1]:99",
	"": "", "a b": "", "192.0.2.256": "", "0.0.0.0": "", "fe80::1%eth0": "", "a:0": "", "a:65536": "", "\x1b[2J": "",
}

func TestParseEndpoint(t *testing.T) {
	for text, want := range endpoints {
		e, err := Parse(text)
		if want == "" {
			assert.Error(t, err, "%q", text)
		} else if assert.NoError(t, err) {
			assert.Equal(t, want, e.WithDefault(1))
		}
	}
}

func FuzzParseEndpoint(f *testing.F) {
	for text := range endpoints {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if e, err := Parse(text); err == nil {
			again, err := Parse(e.WithDefault(1))
			require.NoError(t, err)
			assert.Equal(t, e.WithDefault(1), again.WithDefault(2))
		}
	})
}
