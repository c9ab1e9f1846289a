package provider

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"
)

const (
	maxWait     = 15 * time.Minute
	maxUserCode = 64
)

// An Attempt is a sign-in by browser.
type Attempt struct {
	URL   string // for the person to open
	State string // which the redirect must bring back

	p               *Provider
	oauth           oauth2.Config
	nonce, verifier string
}

// BeginBrowser starts a sign-in that ends with a visit to redirect. The
// binding, such as a machine's key, goes into the nonce. The caller must take
// the code from nobody but that machine.
func (p *Provider) BeginBrowser(binding []byte, redirect string) *Attempt {
	a := &Attempt{State: rand.Text(), p: p, oauth: p.oauth, nonce: newNonce(binding), verifier: oauth2.GenerateVerifier()}
	a.oauth.RedirectURL = redirect
	options := []oauth2.AuthCodeOption{oidc.Nonce(a.nonce), oauth2.S256ChallengeOption(a.verifier)}
	if p.config.Issuer == google {
		// Its own way to ask for a refresh token, which comes only with consent.
		options = append(options, oauth2.AccessTypeOffline, oauth2.ApprovalForce)
	}
	a.URL = a.oauth.AuthCodeURL(a.State, options...)
	return a
}

// Finish redeems the code that the redirect brought.
func (a *Attempt) Finish(ctx context.Context, code string) (Identity, error) {
	ctx = oidc.ClientContext(ctx, a.p.client)
	token, err := a.oauth.Exchange(ctx, code, oauth2.VerifierOption(a.verifier))
	if err != nil {
		return Identity{}, grantError(err, ErrDenied)
	}
	return a.p.identify(ctx, token, a.nonce)
}

// A DeviceAttempt is a sign-in by a code, which a person confirms elsewhere.
type DeviceAttempt struct {
	URL     string // with the code in it, if the provider offers that
	Code    string
	Expires time.Time

	p     *Provider
	grant *oauth2.DeviceAuthResponse
	proof []oauth2.AuthCodeOption
	nonce string
}

// HasDevice reports whether the provider offers sign-in by a code.
func (p *Provider) HasDevice() bool { return p.oauth.Endpoint.DeviceAuthURL != "" }

// BeginDevice starts a sign-in by a code. The binding is as for BeginBrowser.
func (p *Provider) BeginDevice(ctx context.Context, binding []byte) (*DeviceAttempt, error) {
	if !p.HasDevice() {
		return nil, fmt.Errorf("%w: it offers no sign-in by a code, so this takes a browser", ErrMisconfigured)
	}
	// For this request oauth2 passes on neither the context nor the client's secret.
	inHeader, secret := p.oauth.Endpoint.AuthStyle == oauth2.AuthStyleInHeader, p.config.ClientSecret
	ctx = oidc.ClientContext(ctx, through(func(r *http.Request) (*http.Response, error) {
		r = r.Clone(ctx)
		if inHeader && r.Response == nil { // and not after a redirect
			r.SetBasicAuth(url.QueryEscape(p.config.ClientID), url.QueryEscape(secret))
		}
		return p.client.Transport.RoundTrip(r)
	}))
	nonce := newNonce(binding)
	options := []oauth2.AuthCodeOption{oidc.Nonce(nonce)}
	if secret != "" && !inHeader {
		options = append(options, oauth2.SetAuthURLParam("client_secret", secret))
	}
	grant, err := p.oauth.DeviceAuth(ctx, options...)
	// PKCE is no part of this flow, but Keycloak can be set to demand it.
	var proof []oauth2.AuthCodeOption
	if answer, ok := errors.AsType[*oauth2.RetrieveError](err); ok && strings.Contains(answer.ErrorDescription, "code_challenge") {
		verifier := oauth2.GenerateVerifier()
		proof = append(proof, oauth2.VerifierOption(verifier))
		grant, err = p.oauth.DeviceAuth(ctx, append(options, oauth2.S256ChallengeOption(verifier))...)
	}
	if err != nil {
		return nil, grantError(err, ErrMisconfigured)
	}
	link := cmp.Or(grant.VerificationURIComplete, grant.VerificationURI)
	if !isHTTPS(link) || !printable(grant.UserCode, maxUserCode) {
		return nil, fmt.Errorf("%w: it sent the link %.200q and the code %.64q", ErrUnavailable, link, grant.UserCode)
	}
	if latest := time.Now().Add(maxWait); grant.Expiry.IsZero() || grant.Expiry.After(latest) {
		grant.Expiry = latest
	}
	return &DeviceAttempt{URL: link, Code: grant.UserCode, Expires: grant.Expiry, p: p, grant: grant, proof: proof, nonce: nonce}, nil
}

// Wait returns once the person has confirmed or refused, or the code expires.
// It outlasts a provider that is down for a while.
func (a *DeviceAttempt) Wait(ctx context.Context) (Identity, error) {
	ctx = oidc.ClientContext(ctx, a.p.client)
	for {
		token, err := a.p.oauth.DeviceAccessToken(ctx, a.grant, a.proof...) // which pauses before each request
		switch {
		case err == nil:
			// Few providers repeat a nonce here. The device code, which never
			// leaves this process, ties the token to the attempt.
			return a.p.identify(ctx, token, a.nonce, "")
		case ctx.Err() != nil:
			return Identity{}, ctx.Err()
		case !time.Now().Before(a.Expires):
			return Identity{}, fmt.Errorf("%w: the code expired", ErrDenied)
		}
		if err = grantError(err, ErrDenied); !errors.Is(err, ErrUnavailable) {
			return Identity{}, err
		}
	}
}

func newNonce(binding []byte) string {
	sum := sha256.Sum256(append([]byte(rand.Text()), binding...))
	return base64.RawURLEncoding.EncodeToString(sum[:])
}

// identify returns the person whom a sign-in's tokens name. The ID token must
// hold one of nonces.
func (p *Provider) identify(ctx context.Context, tokens *oauth2.Token, nonces ...string) (Identity, error) {
	raw := idToken(tokens)
	if raw == "" {
		return Identity{}, fmt.Errorf("%w: it sent no ID token; allow the client the scope openid", ErrMisconfigured)
	}
	t, err := p.verify(ctx, raw)
	if err != nil {
		return Identity{}, err
	}
	if !slices.Contains(nonces, t.claims.text("nonce")) {
		return Identity{}, ErrNonce
	}
	return p.describe(ctx, t.Subject, t.claims, tokens)
}
