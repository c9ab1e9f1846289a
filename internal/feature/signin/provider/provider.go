// Package provider speaks OpenID Connect: it signs people in by browser or by
// code, asks after them later, and verifies the tokens of workloads. It knows
// nothing of sessions or rosters.
package provider

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"
)

const google = "https://accounts.google.com"

// Config names a provider and the client registered with it.
type Config struct {
	Issuer       string
	ClientID     string
	ClientSecret string // empty for a public client

	// Scopes are asked for beside openid. The default is email and profile,
	// with groups and offline_access if the provider lists them.
	Scopes []string
	// GroupsClaim is "groups" by default, and may be a path such as
	// "realm_access.roles".
	GroupsClaim string
	// TrustAddresses counts an address that the provider has not verified.
	TrustAddresses bool

	HTTP *http.Client // nil for the default
}

// A Provider is safe for concurrent use.
type Provider struct {
	config Config
	client *http.Client
	remote *oidc.Provider
	keys   *keys
	oauth  oauth2.Config
}

// metadata is what a discovery document holds beyond its endpoints.
type metadata struct {
	Keys        string   `json:"jwks_uri"`
	Scopes      []string `json:"scopes_supported"`
	AuthMethods []string `json:"token_endpoint_auth_methods_supported"`
}

// Open reads the provider's discovery document.
func Open(ctx context.Context, c Config) (*Provider, error) {
	if c.ClientID == "" {
		return nil, errors.New("the client ID is empty: register a client with the provider, and give its ID")
	}
	c.GroupsClaim = cmp.Or(c.GroupsClaim, "groups")
	client := bounded(c.HTTP)
	remote, meta, err := discover(ctx, client, c.Issuer)
	if err != nil {
		return nil, err
	}
	endpoint := remote.Endpoint()
	if !isHTTPS(endpoint.AuthURL) || !isHTTPS(endpoint.TokenURL) {
		return nil, fmt.Errorf("%w: %s offers no sign-in for people over https", ErrMisconfigured, c.Issuer)
	}
	// Left to guess, oauth2 would send each refused grant twice.
	endpoint.AuthStyle = oauth2.AuthStyleInParams
	if c.ClientSecret != "" && (len(meta.AuthMethods) == 0 || slices.Contains(meta.AuthMethods, "client_secret_basic")) {
		endpoint.AuthStyle = oauth2.AuthStyleInHeader
	}
	return &Provider{
		config: c,
		client: client,
		remote: remote,
		keys:   newKeys(client, meta.Keys),
		oauth: oauth2.Config{
			ClientID:     c.ClientID,
			ClientSecret: c.ClientSecret,
			Endpoint:     endpoint,
			Scopes:       scopes(c.Scopes, meta.Scopes),
		},
	}, nil
}

// CheckIssuer reports whether issuer has the form of one, without calling it.
func CheckIssuer(issuer string) error {
	if u, err := url.Parse(issuer); err != nil || !isHTTPS(issuer) || u.RawQuery != "" || u.Fragment != "" {
		return fmt.Errorf("%.200q is not an issuer: give an https URL with no query, such as %s", issuer, google)
	}
	return nil
}

func discover(ctx context.Context, client *http.Client, issuer string) (*oidc.Provider, metadata, error) {
	var meta metadata
	if err := CheckIssuer(issuer); err != nil {
		return nil, meta, err
	}
	remote, err := oidc.NewProvider(oidc.ClientContext(ctx, client), issuer)
	if other, ok := errors.AsType[*oidc.IssuerMismatchError](err); ok {
		return nil, meta, fmt.Errorf("%w: the issuer %s calls itself %.200q, and the two must match exactly", ErrMisconfigured, issuer, other.Discovered)
	}
	if err == nil {
		err = remote.Claims(&meta)
	}
	if err != nil {
		return nil, meta, unavailable("reading the OpenID configuration of "+issuer, err)
	}
	if !isHTTPS(meta.Keys) {
		return nil, meta, fmt.Errorf("%w: %s does not publish its keys over https", ErrMisconfigured, issuer)
	}
	return remote, meta, nil
}

// scopes asks for no optional scope that is not listed, because Google and
// Keycloak refuse a whole request for one that they do not know.
func scopes(chosen, listed []string) []string {
	if len(chosen) == 0 {
		chosen = []string{oidc.ScopeEmail, oidc.ScopeProfile}
		for _, scope := range []string{"groups", oidc.ScopeOfflineAccess} {
			if slices.Contains(listed, scope) {
				chosen = append(chosen, scope)
			}
		}
	}
	if slices.Contains(chosen, oidc.ScopeOpenID) {
		return chosen
	}
	return append([]string{oidc.ScopeOpenID}, chosen...)
}

// Refresh asks the provider how a person stands now. Only ErrDisabled speaks
// against them. Store the result even with an error: it is then id as it was,
// but for a refresh token that the provider may have replaced.
func (p *Provider) Refresh(ctx context.Context, id Identity) (Identity, error) {
	// Another client's token would be refused as if its owner were disabled.
	if id.RefreshToken == "" || id.Issuer != p.config.Issuer || id.ClientID != "" && id.ClientID != p.config.ClientID {
		return id, ErrNoRefreshToken
	}
	ctx = oidc.ClientContext(ctx, p.client)
	token, err := p.oauth.TokenSource(ctx, &oauth2.Token{RefreshToken: id.RefreshToken}).Token()
	if isBareRefusal(err) {
		// So glewlwyd answers both a dead token and a wrong secret. Asking for
		// a device code, which has no effect, shows whether the client is good.
		if _, err := p.BeginDevice(ctx, nil); err == nil {
			return id, ErrDisabled
		}
	}
	if err != nil {
		return id, grantError(err, ErrDisabled)
	}
	id.RefreshToken = token.RefreshToken

	var signed claims
	if raw := idToken(token); raw != "" {
		t, err := p.verify(ctx, raw)
		if err != nil {
			return id, err
		}
		if t.Subject != id.Subject {
			return id, fmt.Errorf("%w: it renewed the sign-in of another person", ErrMisconfigured)
		}
		signed = t.claims
	} else if p.remote.UserInfoEndpoint() == "" {
		return id, nil
	}
	fresh, err := p.describe(ctx, id.Subject, signed, token)
	if err != nil {
		return id, err
	}
	return fresh, nil
}

func idToken(t *oauth2.Token) string {
	raw, _ := t.Extra("id_token").(string)
	return raw
}

// verify checks an ID token in all but its nonce.
func (p *Provider) verify(ctx context.Context, raw string) (*token, error) {
	t, err := parseToken(raw, p.config.Issuer, p.config.ClientID)
	if err != nil {
		return nil, err
	}
	if party := t.claims.text("azp"); party != "" && party != p.config.ClientID {
		return nil, fmt.Errorf("%w: it was issued to the client %.200q, not %q", ErrAudience, party, p.config.ClientID)
	}
	return t, p.keys.verify(ctx, raw)
}
