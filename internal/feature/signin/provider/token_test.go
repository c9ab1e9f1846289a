package provider

import (
	"crypto/elliptic"
	"encoding/base64"
	"math/big"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var b64 = base64.RawURLEncoding

// verifier returns a function that verifies tokens as those of workloads.
func (f *fake) verifier() func(token string) (Workload, error) {
	w := &Workloads{HTTP: f.config().HTTP}
	return func(token string) (Workload, error) {
		return w.Verify(f.t.Context(), f.issuer, "client", map[string]string{"sub": "1"}, token)
	}
}

func TestWrongTokensAdmitNobody(t *testing.T) {
	f := newFake(t, issuer)
	good := strings.Split(f.sign(nil), ".")
	for name, c := range map[string]struct {
		token string
		want  error
	}{
		"issuer":        {f.sign(claims{"iss": issuer + "/"}), ErrIssuer},
		"audience":      {f.sign(claims{"aud": []string{"other", "\x1b[2J"}}), ErrAudience},
		"no audience":   {f.sign(claims{"aud": nil}), ErrAudience},
		"expired":       {f.sign(claims{"exp": in(-time.Second)}), ErrDate},
		"endless":       {f.sign(claims{"exp": nil}), ErrDate},
		"not yet valid": {f.sign(claims{"nbf": in(time.Hour)}), ErrDate},
		"issued later":  {f.sign(claims{"iat": in(time.Hour)}), ErrDate},
		"another key":   {f.signWith(jose.ES256, newKey(t), nil), ErrSignature},
		"edited":        {good[0] + "." + strings.Split(f.sign(claims{"groups": "admins"}), ".")[1] + "." + good[2], ErrSignature},
		"shared secret": {f.signWith(jose.HS256, make([]byte, 32), nil), ErrMalformed},
		"unsigned":      {b64.EncodeToString([]byte(`{"alg":"none"}`)) + "." + good[1] + ".", ErrMalformed},
		"no subject":    {f.sign(claims{"sub": nil}), ErrMalformed},
		"long subject":  {f.sign(claims{"sub": strings.Repeat("a", maxSubject+1)}), ErrMalformed},
		"too large":     {f.sign(claims{"padding": strings.Repeat("a", MaxToken)}), ErrMalformed},
		"no token":      {"hello", ErrMalformed},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := f.verifier()(c.token)
			require.ErrorIs(t, err, c.want)
			assert.True(t, printable(err.Error(), 500), err)

			f.grant(c.token)
			id, err := open(t, f.config()).BeginBrowser(machine, redirect).Finish(t.Context(), "code")
			assert.ErrorIs(t, err, c.want)
			assert.Zero(t, id)
		})
	}
}

func TestATokenBelongsToItsAttempt(t *testing.T) {
	f := newFake(t, issuer)
	other := open(t, f.config()).BeginBrowser([]byte("another key"), redirect)
	for _, nonce := range []any{nil, "", query(t, other.URL).Get("nonce")} {
		_, err := f.signIn(t, f.config(), claims{"nonce": nonce})
		assert.ErrorIs(t, err, ErrNonce)
	}
	_, err := f.signIn(t, f.config(), claims{"aud": []string{"client", "other"}, "azp": "other"})
	assert.ErrorIs(t, err, ErrAudience)
	_, err = f.signIn(t, f.config(), claims{"iat": in(time.Minute)})
	assert.NoError(t, err, "the provider's clock may be a little ahead")
}

func TestClaimsNarrowATrust(t *testing.T) {
	f := newFake(t, issuer)
	expires := in(time.Hour)
	token := f.sign(claims{
		"exp": expires, "repository": "acme/app", "id": 12345678901234567, "protected": true, "teams": []string{"a", "b"},
		"kubernetes.io": claims{"namespace": "ci", "serviceaccount": claims{"name": "runner"}},
	}) + "\n"
	w := &Workloads{HTTP: f.config().HTTP}
	got, err := w.Verify(t.Context(), issuer, "client", map[string]string{
		"repository": "acme/app", "id": "12345678901234567", "protected": "true", "teams": "b",
		"kubernetes.io.namespace": "ci", "kubernetes.io/serviceaccount/name": "runner",
	}, token)
	require.NoError(t, err)
	assert.Equal(t, "1", got.Subject)
	assert.Equal(t, expires, got.Expires.Unix())

	for _, want := range []map[string]string{
		nil, {"repository": "acme/ap"}, {"repository": "acme/*"}, {"absent": ""}, {"kubernetes.io": "ci"},
		{"repository": "acme/app", "teams": "c"},
	} {
		_, err := w.Verify(t.Context(), issuer, "client", want, token)
		assert.ErrorIs(t, err, ErrClaim, want)
	}
}

func TestATokenHasOneHash(t *testing.T) {
	f := newFake(t, issuer)
	verify, token := f.verifier(), f.sign(claims{"jti": "1"})
	first, err := verify(token)
	require.NoError(t, err)

	// With (r, s), ECDSA also accepts (r, -s), and base64 has bits to spare.
	dot := strings.LastIndex(token, ".") + 1
	signature, err := b64.DecodeString(token[dot:])
	require.NoError(t, err)
	s := new(big.Int).SetBytes(signature[32:])
	s.Sub(elliptic.P256().Params().N, s).FillBytes(signature[32:])
	last := len(token) - 1
	for _, twin := range []string{token[:dot] + b64.EncodeToString(signature), token[:last] + string(token[last]+1), " " + token} {
		got, err := verify(twin)
		require.NoError(t, err)
		assert.Equal(t, first.Hash, got.Hash)
	}

	second, err := verify(f.sign(claims{"jti": "2"}))
	require.NoError(t, err)
	assert.NotEqual(t, first.Hash, second.Hash)
}

func TestKeysAreKeptAndTheirFetchesPaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFake(t, issuer)
		workloads := f.verifier()
		verify := func(token string) error {
			defer synctest.Wait() // go-oidc stores the keys after it has answered
			_, err := workloads(token)
			return err
		}
		for range 3 {
			require.NoError(t, verify(f.sign(nil)))
		}
		assert.Equal(t, map[string]int{"/.well-known/openid-configuration": 1, "/keys": 1}, f.calls)

		forged := f.signWith(jose.ES256, newKey(t), nil)
		for range 3 * keyFetches {
			assert.ErrorIs(t, verify(forged), ErrSignature)
		}
		assert.Equal(t, keyFetches, f.calls["/keys"])
		assert.NoError(t, verify(f.sign(nil)))

		time.Sleep(time.Second)
		f.key = newKey(t)
		lasting := f.sign(claims{"exp": in(2 * keysLast)})
		assert.NoError(t, verify(lasting), "a new key counts at once")
		f.key = newKey(t)
		time.Sleep(keysLast)
		assert.ErrorIs(t, verify(lasting), ErrSignature, "a withdrawn one does not for long")

		f.routes["/keys"] = reply(http.StatusBadGateway, nil)
		assert.ErrorIs(t, verify(lasting), ErrUnavailable)
	})
}

// The payload is fuzzed both as a whole token and under a good signature.
func FuzzToken(f *testing.F) {
	provider := newFake(f, issuer)
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: provider.key}, nil)
	require.NoError(f, err)
	f.Add(provider.sign(nil), "groups")
	f.Add(`{"iss":"https://idp.test","aud":["client"],"sub":"1","exp":9e9,"email":"A@b.c","email_verified":"true","a.b":{"c":["x",1,{}]}}`, "a.b/c")
	f.Fuzz(func(t *testing.T, payload, groupsClaim string) {
		signed, err := signer.Sign([]byte(payload))
		require.NoError(t, err)
		raw, err := signed.CompactSerialize()
		require.NoError(t, err)
		for _, raw := range []string{payload, raw} {
			token, err := parseToken(raw, issuer, "client")
			if err != nil {
				require.True(t, printable(err.Error(), 4096), "%q", err)
				continue
			}
			require.Equal(t, issuer, token.Issuer)
			require.True(t, token.Expiry.Time().After(time.Now().Add(-time.Minute)))
			require.NotContains(t, token.claims.list(groupsClaim), "")
			if address := new(Provider).address(token.claims); address != "" {
				require.True(t, Allowed([]string{address}, Identity{Email: address}), "%q", address)
			}
		}
	})
}
