package provider

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/stretchr/testify/require"
)

const issuer = "https://idp.test"

// A fake is a provider that misbehaves to order. It is its client's transport,
// so no request leaves the process, whatever host it names.
type fake struct {
	t      testing.TB
	issuer string
	key    *ecdsa.PrivateKey
	meta   claims
	routes map[string]http.HandlerFunc // by path
	calls  map[string]int
}

func newFake(t testing.TB, issuer string) *fake {
	f := &fake{t: t, issuer: issuer, key: newKey(t), calls: map[string]int{}, meta: claims{
		"issuer": issuer, "jwks_uri": issuer + "/keys", "authorization_endpoint": issuer + "/auth",
		"token_endpoint": issuer + "/token", "device_authorization_endpoint": issuer + "/device",
	}}
	f.routes = map[string]http.HandlerFunc{
		"/.well-known/openid-configuration": reply(http.StatusOK, f.meta),
		"/device":                           reply(http.StatusOK, deviceGrant),
		"/keys": func(w http.ResponseWriter, r *http.Request) {
			reply(http.StatusOK, claims{"keys": []jose.JSONWebKey{{Key: f.key.Public()}}})(w, r)
		},
	}
	return f
}

var deviceGrant = claims{"device_code": "d", "user_code": "ABCD", "verification_uri": issuer + "/confirm", "expires_in": 86400}

func newKey(t testing.TB) *ecdsa.PrivateKey {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	return key
}

func reply(status int, body claims) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		if body != nil {
			_ = json.NewEncoder(w).Encode(body)
		}
	}
}

func (f *fake) RoundTrip(r *http.Request) (*http.Response, error) {
	f.calls[r.URL.Path]++
	w := httptest.NewRecorder()
	f.routes[r.URL.Path](w, r)
	return w.Result(), r.Context().Err()
}

func (f *fake) config() Config {
	return Config{Issuer: f.issuer, ClientID: "client", HTTP: &http.Client{Transport: f}}
}

// with returns base with changes, of which a nil one deletes.
func with(base, changes claims) claims {
	c := maps.Clone(base)
	maps.Copy(c, changes)
	maps.DeleteFunc(c, func(_ string, value any) bool { return value == nil })
	return c
}

// sign returns a good token for ann, but for changes.
func (f *fake) sign(changes claims) string { return f.signWith(jose.ES256, f.key, changes) }

func (f *fake) signWith(algorithm jose.SignatureAlgorithm, key any, changes claims) string {
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: algorithm, Key: key}, nil)
	require.NoError(f.t, err)
	raw, err := jwt.Signed(signer).Claims(map[string]any(with(claims{
		"iss": f.issuer, "aud": "client", "sub": "1", "iat": in(0), "exp": in(5 * time.Minute),
		"email": ann, "email_verified": true,
	}, changes))).Serialize()
	require.NoError(f.t, err)
	return raw
}

func in(d time.Duration) int64 { return time.Now().Add(d).Unix() }

// grant makes the token endpoint answer with idToken.
func (f *fake) grant(idToken string) {
	f.routes["/token"] = reply(http.StatusOK, claims{"access_token": "a", "refresh_token": "new", "id_token": idToken})
}

func (f *fake) userinfo(status int, body claims) {
	f.meta["userinfo_endpoint"] = f.issuer + "/userinfo"
	f.routes["/userinfo"] = reply(status, body)
}

func (f *fake) signIn(t *testing.T, c Config, changes claims) (Identity, error) {
	a := open(t, c).BeginBrowser(machine, redirect)
	all := claims{"nonce": query(t, a.URL).Get("nonce")}
	maps.Copy(all, changes)
	f.grant(f.sign(all))
	return a.Finish(t.Context(), "code")
}
