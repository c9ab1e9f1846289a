package provider

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"golang.org/x/time/rate"
)

// MaxToken is the size in bytes of the largest token that is read.
const MaxToken = 64 << 10

const (
	maxSubject = 255
	clockSkew  = 5 * time.Minute // by which an issuer's clock may be ahead
	keysLast   = time.Hour       // so that a key that is withdrawn stops counting
	keyFetches = 10              // at once, and then one a second
)

var algorithms = []jose.SignatureAlgorithm{
	jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512,
	jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
}

type token struct {
	jwt.Claims
	claims  claims
	payload []byte
}

// parseToken checks all that takes no request, so not the signature.
func parseToken(raw, issuer, audience string) (*token, error) {
	if len(raw) > MaxToken {
		return nil, fmt.Errorf("%w: it is larger than %d KiB", ErrMalformed, MaxToken>>10)
	}
	signed, err := jose.ParseSignedCompact(raw, algorithms)
	if err != nil {
		return nil, fmt.Errorf("%w: %.200q", ErrMalformed, err.Error())
	}
	t := &token{payload: signed.UnsafePayloadWithoutVerification()}
	if err := errors.Join(json.Unmarshal(t.payload, &t.Claims), t.claims.UnmarshalJSON(t.payload)); err != nil {
		return nil, fmt.Errorf("%w: %.200q", ErrMalformed, err.Error())
	}
	if issuer == google && "https://"+t.Issuer == google {
		t.Issuer = google // which documents both forms
	}
	now, starts := time.Now(), t.IssuedAt.Time()
	if t.NotBefore.Time().After(starts) {
		starts = t.NotBefore.Time()
	}
	switch {
	case t.Issuer != issuer:
		return nil, fmt.Errorf("%w: it is from %.200q, not %q", ErrIssuer, t.Issuer, issuer)
	case audience == "" || !t.Audience.Contains(audience):
		return nil, fmt.Errorf("%w: it is for %.200q, not %q", ErrAudience, strings.Join(t.Audience, ", "), audience)
	case t.Expiry == nil:
		return nil, fmt.Errorf("%w: it has no expiry date", ErrDate)
	case !now.Before(t.Expiry.Time()):
		return nil, fmt.Errorf("%w: it expired at %s; get a new one, or check the clocks", ErrDate, t.Expiry.Time().UTC().Format(time.RFC3339))
	case starts.After(now.Add(clockSkew)):
		return nil, fmt.Errorf("%w: it starts at %s; check the clocks", ErrDate, starts.UTC().Format(time.RFC3339))
	case !printable(t.Subject, maxSubject):
		return nil, fmt.Errorf("%w: its subject is not 1 to %d bytes of text", ErrMalformed, maxSubject)
	}
	return t, nil
}

// claims are the members of a token or of a userinfo answer.
type claims map[string]any

// UnmarshalJSON keeps numbers as they were written.
func (c *claims) UnmarshalJSON(data []byte) error {
	d := json.NewDecoder(bytes.NewReader(data))
	d.UseNumber()
	return d.Decode((*map[string]any)(c))
}

// find returns the claim at a path whose steps are joined by dots or slashes,
// or nil. A step may itself hold either, as in "kubernetes.io.namespace".
func (c claims) find(path string) any {
	if value, ok := c[path]; ok {
		return value
	}
	for i, r := range path {
		if r != '.' && r != '/' {
			continue
		}
		if inner, ok := c[path[:i]].(map[string]any); ok {
			if value := claims(inner).find(path[i+1:]); value != nil {
				return value
			}
		}
	}
	return nil
}

// text returns a claim that is a string, number or boolean, or else "".
func (c claims) text(path string) string { return scalar(c.find(path)) }

// list returns the items of a claim. One that is no array is its own only item.
func (c claims) list(path string) []string {
	value := c.find(path)
	values, ok := value.([]any)
	if !ok {
		values = []any{value}
	}
	var items []string
	for _, v := range values {
		if s := scalar(v); s != "" {
			items = append(items, s)
		}
	}
	return items
}

func scalar(value any) string {
	switch value.(type) {
	case string, json.Number, bool:
		return fmt.Sprint(value)
	}
	return ""
}

var errTooManyFetches = errors.New("the keys were fetched a moment ago")

// keys are an issuer's public keys, fetched when a token matches none so far.
type keys struct {
	client *http.Client
	url    string

	mu    sync.Mutex
	set   *oidc.RemoteKeySet
	since time.Time
}

func newKeys(client *http.Client, url string) *keys {
	// Anyone can present a forged token, and each would cost a request.
	limit := rate.NewLimiter(1, keyFetches)
	return &keys{url: url, client: through(func(r *http.Request) (*http.Response, error) {
		if !limit.Allow() {
			return nil, errTooManyFetches
		}
		return client.Transport.RoundTrip(r)
	})}
}

func (k *keys) verify(ctx context.Context, raw string) error {
	k.mu.Lock()
	if time.Since(k.since) > keysLast {
		k.set, k.since = oidc.NewRemoteKeySet(oidc.ClientContext(context.Background(), k.client), k.url), time.Now()
	}
	set := k.set
	k.mu.Unlock()

	_, err := set.VerifySignature(ctx, raw)
	switch {
	case err == nil:
		return nil
	case errors.Unwrap(err) == nil: // go-oidc wraps only the failure of a fetch
		return ErrSignature
	case errors.Is(err, errTooManyFetches):
		return fmt.Errorf("%w, as last fetched; if its key is new, try again", ErrSignature)
	}
	return unavailable("fetching its keys", err)
}
