package node

import (
	"crypto/ed25519"
	"crypto/rand"
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
)

const (
	issuerURL    = "https://id.example"
	clientID     = "tunneld"
	clientSecret = "the client's secret"
)

type object = map[string]any

// An issuer is an OpenID provider in simulated time. A refresh token works once.
type issuer struct {
	key ed25519.PrivateKey

	mu                        sync.Mutex
	people                    map[string][]string // to their groups
	grants                    map[string]*grant   // by code or refresh token
	down, noDevice, noRefresh bool
	unverified                bool // are all addresses
	requests, refused         int
}

type grant struct{ user, nonce string }

func newIssuer() *issuer {
	_, key, _ := ed25519.GenerateKey(nil)
	return &issuer{key: key, people: map[string][]string{}, grants: map[string]*grant{}}
}

func (i *issuer) do(f func()) {
	i.mu.Lock()
	defer i.mu.Unlock()
	f()
}

// confirm plays the person at a link, and returns the code that a redirect would bring.
func (i *issuer) confirm(link, user string) (code string) {
	u, _ := url.Parse(link)
	i.do(func() {
		if device := u.Query().Get("device"); device != "" {
			i.grants[device].user = user
		} else {
			code = i.issue(grant{user, u.Query().Get("nonce")})
		}
	})
	return code
}

func (i *issuer) issue(g grant) string {
	code := "grant-" + rand.Text()
	i.grants[code] = &g
	return code
}

func (i *issuer) token(claims object) string {
	all := object{"iss": issuerURL, "aud": clientID, "sub": "job", "jti": rand.Text(), "exp": time.Now().Add(time.Hour).Unix()}
	maps.Copy(all, claims)
	signer, _ := jose.NewSigner(jose.SigningKey{Algorithm: jose.EdDSA, Key: i.key}, nil)
	token, _ := jwt.Signed(signer).Claims(all).Serialize()
	return token
}

func (i *issuer) RoundTrip(r *http.Request) (*http.Response, error) {
	time.Sleep(100 * time.Millisecond)
	w := httptest.NewRecorder()
	w.Header().Set("Content-Type", "application/json")
	i.do(func() {
		i.requests++
		status, body := i.answer(r)
		w.WriteHeader(status)
		_ = json.NewEncoder(w).Encode(body)
	})
	return w.Result(), nil
}

func (i *issuer) answer(r *http.Request) (int, any) {
	switch _, secret, _ := r.BasicAuth(); {
	case i.down:
		return http.StatusServiceUnavailable, nil
	case r.URL.Path == "/keys":
		return http.StatusOK, jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: i.key.Public()}}}
	case r.Method == http.MethodGet:
		config := object{"issuer": issuerURL, "jwks_uri": issuerURL + "/keys", "authorization_endpoint": issuerURL + "/authorize", "token_endpoint": issuerURL + "/token"}
		if !i.noDevice {
			config["device_authorization_endpoint"] = issuerURL + "/device"
		}
		return http.StatusOK, config
	case secret != url.QueryEscape(clientSecret):
		return http.StatusUnauthorized, object{"error": "invalid_client"}
	case r.URL.Path == "/device":
		code := i.issue(grant{})
		return http.StatusOK, object{"device_code": code, "user_code": "ABCD", "verification_uri": issuerURL + "/confirm?device=" + code}
	}
	return i.redeem(r.FormValue("code") + r.FormValue("device_code") + r.FormValue("refresh_token"))
}

func (i *issuer) redeem(code string) (int, any) {
	g := i.grants[code]
	if g != nil && g.user == "" {
		return http.StatusBadRequest, object{"error": "authorization_pending"}
	}
	delete(i.grants, code)
	if g == nil || i.people[g.user] == nil {
		i.refused++
		return http.StatusBadRequest, object{"error": "invalid_grant"}
	}
	tokens := object{"token_type": "Bearer", "access_token": "unused", "id_token": i.token(object{
		"sub": "id of " + g.user, "email": g.user, "email_verified": !i.unverified, "groups": i.people[g.user], "nonce": g.nonce,
	})}
	if !i.noRefresh {
		tokens["refresh_token"] = i.issue(grant{user: g.user})
	}
	return http.StatusOK, tokens
}
