package provider

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAllowed(t *testing.T) {
	id := Identity{Email: ann, Groups: []string{"Site Ops", "eng"}}
	for pattern, want := range map[string]bool{
		ann: true, "Ann@Example.COM": true, "*@example.com": true, "@example.com": true, "example.com": true,
		"sso:eng": true, "group:Site Ops": true,
		"nn@example.com": false, "ample.com": false, "example.com.au": false, "@com": false, "eu.example.com": false,
		"sso:Eng": false, "sso:example.com": false,
	} {
		assert.NoError(t, CheckPattern(pattern))
		assert.Equal(t, want, Allowed([]string{"other.org", pattern}, id), pattern)
	}
	for _, pattern := range []string{"", "*", "@", "*@*", "eng", "sso:", "a*@example.com", "*.example.com", "a@b@c", "a.com,b.com", "https://a.com", "ann@", "tag:a.b"} {
		assert.Error(t, CheckPattern(pattern), pattern)
		assert.False(t, Allowed([]string{pattern}, id), pattern)
	}
}

func FuzzPattern(f *testing.F) {
	for _, seed := range []string{ann, "*@example.com", "example.com", "sso:eng"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, pattern string) {
		require.False(t, Allowed([]string{pattern}, Identity{Subject: "1"}), "a person with no address or group")
		if Allowed([]string{pattern}, Identity{Email: ann, Groups: []string{"eng"}}) {
			require.NoError(t, CheckPattern(pattern))
			require.Contains(t, []string{ann, "*@example.com", "@example.com", "example.com", "sso:eng", "group:eng"}, lower(pattern))
		}
	})
}
