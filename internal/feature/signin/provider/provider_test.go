package provider

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyHTTPS(t *testing.T) {
	for _, bad := range []string{"", "idp.test", "http://idp.test", "https://", "https://a:b@idp.test", issuer + "?a=b", issuer + "/\x1b"} {
		f := newFake(t, bad)
		_, err := Open(t.Context(), f.config())
		assert.ErrorContains(t, err, "is not an issuer")
		assert.Empty(t, f.calls)
	}
	for _, name := range []string{"issuer", "jwks_uri", "authorization_endpoint", "token_endpoint"} {
		f := newFake(t, issuer)
		f.meta[name] = "http://idp.test/plain"
		_, err := Open(t.Context(), f.config())
		assert.ErrorIs(t, err, ErrMisconfigured, name)
	}

	f := newFake(t, issuer)
	f.meta["userinfo_endpoint"] = "http://idp.test/plain"
	_, err := f.signIn(t, f.config(), nil)
	assert.ErrorContains(t, err, "not an https URL")

	f.routes["/token"] = http.RedirectHandler(issuer+"/elsewhere", http.StatusTemporaryRedirect).ServeHTTP
	_, err = open(t, f.config()).Refresh(t.Context(), known)
	assert.ErrorContains(t, err, "was redirected")

	f.routes["/device"] = reply(http.StatusOK, with(deviceGrant, claims{"verification_uri": "file:///page"}))
	_, err = open(t, f.config()).BeginDevice(t.Context(), machine)
	assert.ErrorIs(t, err, ErrUnavailable)
}

func TestAnswersAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFake(t, issuer)
		p := open(t, f.config())
		f.meta["padding"] = strings.Repeat("a", maxAnswer)
		_, err := Open(t.Context(), f.config())
		assert.ErrorContains(t, err, "too large")

		f.routes["/token"] = func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }
		start := time.Now()
		_, err = p.Refresh(t.Context(), known)
		assert.ErrorIs(t, err, ErrUnavailable)
		assert.Equal(t, requestTimeout, time.Since(start))

		f.routes["/device"] = f.routes["/token"]
		brief, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err = p.BeginDevice(brief, machine)
		assert.ErrorIs(t, err, ErrUnavailable)
		assert.Equal(t, requestTimeout+time.Second, time.Since(start))
	})
}

func TestWhatIsAskedFor(t *testing.T) {
	asked := func(f *fake, chosen ...string) string {
		c := f.config()
		c.Scopes = chosen
		return open(t, c).BeginBrowser(machine, redirect).URL
	}
	link := query(t, asked(newFake(t, google)))
	assert.Equal(t, "openid email profile", link.Get("scope"))
	assert.Equal(t, "offline", link.Get("access_type"))
	assert.Equal(t, "consent", link.Get("prompt"))
	assert.Equal(t, "S256", link.Get("code_challenge_method"))

	f := newFake(t, issuer)
	f.meta["scopes_supported"] = []string{"offline_access", "phone", "groups"}
	assert.Equal(t, "openid email profile groups offline_access", query(t, asked(f)).Get("scope"))
	assert.Equal(t, "openid roles", query(t, asked(f, "roles")).Get("scope"))
}

func TestWhichAddressesCount(t *testing.T) {
	for name, c := range map[string]struct {
		issuer  string
		changes claims
		trust   bool
		want    string
	}{
		"verified":          {issuer, claims{"email": "Ann@Example.com"}, false, ann},
		"as a string":       {issuer, claims{"email_verified": "true"}, false, ann},
		"unverified":        {issuer, claims{"email_verified": false}, false, ""},
		"unsaid":            {issuer, claims{"email_verified": nil}, false, ""},
		"trusted":           {issuer, claims{"email_verified": nil}, true, ann},
		"no address":        {issuer, claims{"email": "ann@example.com@other.org"}, true, ""},
		"a Kelvin sign":     {issuer, claims{"email": "\u212aim@example.com"}, false, "\u212aim@example.com"},
		"Entra":             {issuer, claims{"email_verified": nil, "xms_edov": true}, false, ann},
		"Google Workspace":  {google, claims{"hd": "example.com", "iss": "accounts.google.com"}, false, ann},
		"Gmail":             {google, claims{"email": "ann@gmail.com"}, false, "ann@gmail.com"},
		"Google, not owned": {google, nil, false, ""},
	} {
		f := newFake(t, c.issuer)
		config := f.config()
		config.TrustAddresses = c.trust
		id, err := f.signIn(t, config, c.changes)
		require.NoError(t, err, name)
		assert.Equal(t, c.want, id.Email, name)
	}
}

func TestWhereGroupsComeFrom(t *testing.T) {
	f := newFake(t, issuer)
	f.userinfo(http.StatusOK, claims{"sub": "1", "groups": "from userinfo"})
	for _, c := range []struct {
		claim   string
		changes claims
		want    []string
	}{
		{"", claims{"groups": []string{"b", "a", "b", "\x1b", strings.Repeat("a", maxGroup+1)}}, []string{"a", "b"}},
		{"", claims{"groups": []string{}}, nil},
		{"", nil, []string{"from userinfo"}},
		{"realm_access.roles", claims{"realm_access": claims{"roles": []string{"a"}}}, []string{"a"}},
		{"https://example.com/groups", claims{"https://example.com/groups": []string{"a"}}, []string{"a"}},
	} {
		config := f.config()
		config.GroupsClaim = c.claim
		id, err := f.signIn(t, config, c.changes)
		require.NoError(t, err)
		assert.Equal(t, c.want, id.Groups)
	}

	f.userinfo(http.StatusOK, claims{"sub": "1"})
	_, err := f.signIn(t, f.config(), claims{"_claim_names": claims{"groups": "src1"}})
	assert.ErrorContains(t, err, "too many groups")
}

var known = Identity{Issuer: issuer, Subject: "1", Email: ann, Groups: []string{"eng"}, RefreshToken: "old", ClientID: "client"}

func TestOnlyARefusalDisables(t *testing.T) {
	for _, c := range []struct {
		status int
		code   string
		want   error
	}{
		{400, "invalid_grant", ErrDisabled},
		{401, "invalid_client", ErrMisconfigured},
		{400, "unauthorized_client", ErrMisconfigured},
		{400, "invalid_scope", ErrMisconfigured},
		{400, "temporarily_unavailable", ErrUnavailable},
		{500, "invalid_grant", ErrUnavailable},
		{429, "invalid_grant", ErrUnavailable},
		{400, "", ErrUnavailable},
		{403, "", ErrUnavailable},
		{200, "", ErrUnavailable},
	} {
		f := newFake(t, issuer)
		f.routes["/token"] = reply(c.status, claims{"error": c.code, "error_description": strings.Repeat("\x1b[2J\n", 1000)})
		id, err := open(t, f.config()).Refresh(t.Context(), known)
		require.ErrorIs(t, err, c.want, c)
		assert.True(t, printable(err.Error(), 1000), err)
		assert.Equal(t, known, id)
		assert.Equal(t, 1, f.calls["/token"])
	}
}

func TestANewRefreshTokenSurvivesALaterFailure(t *testing.T) {
	want := known
	want.RefreshToken = "new"
	for name, breakIt := range map[string]func(*fake){
		"no keys":          func(f *fake) { f.routes["/keys"] = reply(http.StatusBadGateway, nil) },
		"an old ID token":  func(f *fake) { f.grant(f.sign(claims{"exp": in(-time.Hour)})) },
		"another's token":  func(f *fake) { f.grant(f.sign(claims{"sub": "2"})) },
		"no userinfo":      func(f *fake) { f.userinfo(http.StatusUnauthorized, nil) },
		"another's groups": func(f *fake) { f.userinfo(http.StatusOK, claims{"sub": "2", "groups": "admins"}) },
	} {
		f := newFake(t, issuer)
		f.grant(f.sign(nil))
		breakIt(f)
		id, err := open(t, f.config()).Refresh(t.Context(), known)
		require.Error(t, err, name)
		assert.NotErrorIs(t, err, ErrDisabled, name)
		assert.Equal(t, want, id, name)
	}

	f := newFake(t, issuer)
	f.grant("")
	id, err := open(t, f.config()).Refresh(t.Context(), known)
	assert.NoError(t, err, "with neither ID token nor userinfo, nothing has changed")
	assert.Equal(t, want, id)
}

func TestWaitingForACode(t *testing.T) {
	pending := reply(http.StatusBadRequest, claims{"error": "authorization_pending"})
	for name, c := range map[string]struct {
		after func(*fake) // two minutes of a provider that is down
		want  error
	}{
		"confirmed":       {func(f *fake) { f.grant(f.sign(nil)) }, nil},
		"another's nonce": {func(f *fake) { f.grant(f.sign(claims{"nonce": "other"})) }, ErrNonce},
		"no ID token":     {func(f *fake) { f.grant("") }, ErrMisconfigured},
		"refused":         {func(f *fake) { f.routes["/token"] = reply(http.StatusBadRequest, claims{"error": "access_denied"}) }, ErrDenied},
		"ignored":         {func(f *fake) { f.routes["/token"] = pending }, ErrDenied},
	} {
		synctest.Test(t, func(t *testing.T) {
			f, start := newFake(t, issuer), time.Now()
			f.routes["/token"] = func(w http.ResponseWriter, _ *http.Request) {
				w.WriteHeader(http.StatusBadGateway)
				if time.Since(start) > 2*time.Minute {
					c.after(f)
				}
			}
			a, err := open(t, f.config()).BeginDevice(t.Context(), machine)
			require.NoError(t, err)

			brief, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			_, err = a.Wait(brief)
			assert.ErrorIs(t, err, context.DeadlineExceeded, name)

			_, err = a.Wait(t.Context())
			assert.ErrorIs(t, err, c.want, name)
			assert.LessOrEqual(t, time.Since(start), maxWait, name)
			assert.LessOrEqual(t, f.calls["/token"], int(time.Since(start)/(5*time.Second)), name)
		})
	}
}

func TestADeviceMeetsTheProvidersDemands(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFake(t, issuer)
		f.meta["token_endpoint_auth_methods_supported"] = []string{"client_secret_post"}
		f.grant(f.sign(nil))
		for path, parameter := range map[string]string{"/device": "code_challenge_method", "/token": "code_verifier"} {
			next := f.routes[path]
			f.routes[path] = func(w http.ResponseWriter, r *http.Request) {
				assert.Equal(t, "s3cret", r.PostFormValue("client_secret"))
				if r.PostFormValue(parameter) == "" {
					reply(http.StatusBadRequest, claims{"error": "invalid_request", "error_description": "Missing parameter: " + parameter})(w, r)
					return
				}
				next(w, r)
			}
		}
		c := f.config()
		c.ClientSecret = "s3cret"
		a, err := open(t, c).BeginDevice(t.Context(), machine)
		require.NoError(t, err)
		id, err := a.Wait(t.Context())
		require.NoError(t, err)
		assert.Equal(t, ann, id.Email)
	})
}
