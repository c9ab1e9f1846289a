package rendezvous

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/session/roster"
)

var sampleLocator = Locator{Server: roster.Server{ID: identity.ID{1}, Addrs: []string{"a.example:6108"}}, Token: Token{2}}

const goldenLocator = "tunneld-locator-aeafimhpbiqacaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaasbzqs4zlymfwxa3dfhi3dcmbyeiqaeaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaagtgwdqw"

func TestLocatorText(t *testing.T) {
	assert.Equal(t, goldenLocator, sampleLocator.String())
	parsed, err := ParseLocator(" \"" + goldenLocator[:40] + "\r\n" + goldenLocator[40:] + "\"\n")
	require.NoError(t, err)
	assert.Equal(t, sampleLocator, parsed)

	for _, bad := range []string{"", goldenLocator[:60], Locator{}.String()} {
		_, err := ParseLocator(bad)
		assert.ErrorContains(t, err, "tunneld rendezvous")
	}
}

func TestLocatorAddsThePort(t *testing.T) {
	simulate(t, func(w *world) {
		assert.Equal(w,
			[]string{"a.example:6108", "[2001:db8::1]:6108", "[2001:db8::2]:6108", "192.0.2.1:7"},
			w.server.Locator("a.example", "2001:db8::1", "[2001:db8::2]", "192.0.2.1:7").Server.Addrs)
	})
}

func FuzzParseLocator(f *testing.F) {
	f.Add(goldenLocator)
	f.Fuzz(func(t *testing.T, text string) {
		if l, err := ParseLocator(text); err == nil {
			again, err := ParseLocator(l.String())
			require.NoError(t, err)
			assert.Equal(t, l, again)
		}
	})
}
