package daemon

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"tunneld/internal/api"
	"tunneld/internal/session/roster"
)

func TestATrustNeedsAClaimThatNarrowsIt(t *testing.T) {
	for _, claims := range []map[string]string{nil, {"aud": "tunneld"}, {"aud": "tunneld", "iss": "https://id.example"}} {
		_, err := addTrust(t.Context(), nil, api.TrustRequest{TrustTerms: api.TrustTerms{Claims: claims}})
		assert.ErrorContains(t, err, "no claim", claims)
	}
	assert.True(t, narrows(map[string]string{"aud": "tunneld", "sub": "job"}))
}

func TestASignInLastsWhatTheRosterCanHold(t *testing.T) {
	for _, lasts := range []time.Duration{-time.Hour, time.Second / 2, roster.MaxLasts + time.Second} {
		_, err := setSSO(t.Context(), nil, api.SSORequest{Provider: api.Provider{Allow: []string{"sso:staff"}, Lasts: lasts}})
		assert.ErrorContains(t, err, "from a second to a hundred years", lasts)
	}
}
