package provider

import (
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/testing/idp"
)

const (
	ann      = "ann@example.com"
	redirect = "http://127.0.0.1:4000/callback" // which nothing visits
)

var machine = []byte("a machine's key")

// eachProvider runs test against each real provider, where ann is in two groups.
func eachProvider(t *testing.T, test func(*testing.T, *idp.Server, Config)) {
	t.Parallel()
	for name, start := range map[string]func(testing.TB, idp.Options) *idp.Server{"zitadel": idp.Zitadel, "glewlwyd": idp.Glewlwyd} {
		for kind, secret := range map[string]string{"public": "", "confidential": "s3cret"} {
			t.Run(name+"/"+kind, func(t *testing.T) {
				t.Parallel()
				s := start(t, idp.Options{Redirects: []string{redirect}, ClientSecret: secret})
				s.SetPerson(ann, "ops", "eng")
				test(t, s, Config{Issuer: s.Issuer, ClientID: idp.ClientID, ClientSecret: secret, HTTP: s.HTTP, TrustAddresses: name == "glewlwyd"})
			})
		}
	}
}

func open(t *testing.T, c Config) *Provider {
	t.Helper()
	p, err := Open(t.Context(), c)
	require.NoError(t, err)
	return p
}

func query(t *testing.T, link string) url.Values {
	t.Helper()
	u, err := url.Parse(link)
	require.NoError(t, err)
	return u.Query()
}

func codeFor(t *testing.T, s *idp.Server, a *Attempt) string {
	t.Helper()
	back := query(t, s.SignIn(a.URL, ann))
	require.Equal(t, a.State, back.Get("state"), back)
	return back.Get("code")
}

func signIn(t *testing.T, s *idp.Server, p *Provider) Identity {
	t.Helper()
	a := p.BeginBrowser(machine, redirect)
	id, err := a.Finish(t.Context(), codeFor(t, s, a))
	require.NoError(t, err)
	return id
}

func TestFromSignInToLeaving(t *testing.T) {
	eachProvider(t, func(t *testing.T, s *idp.Server, c Config) {
		p := open(t, c)
		id := signIn(t, s, p)
		assert.Equal(t, s.Issuer, id.Issuer)
		assert.Equal(t, ann, id.Email)
		assert.Equal(t, []string{"eng", "ops"}, id.Groups)

		s.SetDown(true)
		same, err := p.Refresh(t.Context(), id)
		assert.ErrorIs(t, err, ErrUnavailable)
		assert.Equal(t, id, same)
		s.SetDown(false)

		for _, groups := range [][]string{{"eng"}, nil, {"sales"}} {
			s.SetPerson(ann, groups...)
			id, err = p.Refresh(t.Context(), id)
			require.NoError(t, err)
			assert.Equal(t, groups, id.Groups)
			assert.Equal(t, ann, id.Email)
		}

		s.Disable(ann)
		_, err = p.Refresh(t.Context(), id)
		assert.ErrorIs(t, err, ErrDisabled)
	})
}

func TestSignInByCode(t *testing.T) {
	eachProvider(t, func(t *testing.T, s *idp.Server, c Config) {
		p := open(t, c)
		require.True(t, p.HasDevice())
		a, err := p.BeginDevice(t.Context(), machine)
		require.NoError(t, err)
		assert.Contains(t, a.URL, a.Code)
		assert.Empty(t, s.SignIn(a.URL, ann))
		id, err := a.Wait(t.Context())
		require.NoError(t, err)
		assert.Equal(t, ann, id.Email)
		assert.Equal(t, []string{"eng", "ops"}, id.Groups)
		assert.Equal(t, signIn(t, s, p).Subject, id.Subject)

		_, err = p.Refresh(t.Context(), id)
		assert.NoError(t, err)
	})
}

func TestACodeServesOneAttemptOnce(t *testing.T) {
	eachProvider(t, func(t *testing.T, s *idp.Server, c Config) {
		p := open(t, c)
		a, other := p.BeginBrowser(machine, redirect), p.BeginBrowser([]byte("another key"), redirect)
		_, err := other.Finish(t.Context(), codeFor(t, s, a))
		assert.ErrorIs(t, err, ErrDenied)

		code := codeFor(t, s, a)
		_, err = a.Finish(t.Context(), code)
		require.NoError(t, err)
		_, err = a.Finish(t.Context(), code)
		assert.ErrorIs(t, err, ErrDenied)
	})
}

func TestAWrongClientDisablesNobody(t *testing.T) {
	eachProvider(t, func(t *testing.T, s *idp.Server, c Config) {
		p := open(t, c)
		id := signIn(t, s, p)
		if c.ClientSecret != "" {
			for _, c.ClientSecret = range []string{"wrong", ""} {
				_, err := open(t, c).Refresh(t.Context(), id)
				assert.ErrorIs(t, err, ErrMisconfigured)
			}
		}
		c.ClientID = "another"
		_, err := open(t, c).Refresh(t.Context(), id)
		assert.ErrorIs(t, err, ErrNoRefreshToken)

		_, err = p.Refresh(t.Context(), id)
		assert.NoError(t, err)
	})
}
