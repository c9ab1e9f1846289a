package signin

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"tunneld/internal/feature/signin/provider"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
)

var errNoClient = errors.New("this admin has yet to get the client's secret from another")

// A contact is what came of the latest reading of the provider's configuration.
type contact struct {
	config   provider.Config
	provider *provider.Provider // nil after an error
	outcome
}

// An outcome is zero before the first try.
type outcome struct {
	err  error
	when time.Time
}

func (s *Service) providerConfig(sso roster.SSO, secret string) provider.Config {
	return provider.Config{
		Issuer: sso.Issuer, ClientID: sso.ClientID, ClientSecret: secret, Scopes: sso.Scopes,
		GroupsClaim: sso.GroupsClaim, TrustAddresses: sso.TrustAddresses, HTTP: s.HTTP,
	}
}

func isFor(client store.Client, sso roster.SSO) bool {
	return client.Issuer == sso.Issuer && client.ID == sso.ClientID
}

// provider calls the provider unless it has answered within maxAge.
func (s *Service) provider(ctx context.Context, sso roster.SSO, maxAge time.Duration) (*provider.Provider, error) {
	client := s.secrets.client()
	next := contact{config: s.providerConfig(sso, client.Secret), outcome: outcome{errNoClient, time.Now()}}
	s.mu.Lock()
	last := s.contact
	s.mu.Unlock()
	if isFor(client, sso) {
		if last.provider != nil && time.Since(last.when) < maxAge && reflect.DeepEqual(last.config, next.config) {
			return last.provider, nil
		}
		next.provider, next.err = provider.Open(ctx, next.config)
	}
	if !errors.Is(ctx.Err(), context.Canceled) {
		s.mu.Lock()
		s.contact = next
		s.mu.Unlock()
	}
	return next.provider, next.err
}

// Configure checks that the provider answers, has set put it in the roster, and keeps the
// client's secret. Without one, a client keeps the secret that it had.
func (s *Service) Configure(ctx context.Context, sso roster.SSO, secret *string, set func() error) error {
	for _, pattern := range sso.Allow {
		if err := provider.CheckPattern(pattern); err != nil {
			return err
		}
	}
	client := store.Client{Issuer: sso.Issuer, ID: sso.ClientID}
	before, _ := s.Roster.Current().SSO()
	switch had := s.secrets.client(); {
	case secret != nil:
		client.Secret = *secret
	case isFor(had, sso):
		client.Secret = had.Secret
	case isFor(client, before):
		return fmt.Errorf("%w; bring that one up, or give --client-secret-file (an empty file for no secret)", errNoClient)
	}
	if len(client.Secret) > maxSecret {
		return fmt.Errorf("the client's secret has more than %d KiB", maxSecret>>10)
	}
	if _, err := provider.Open(ctx, s.providerConfig(sso, client.Secret)); err != nil {
		return fmt.Errorf("nothing was changed, because %w", err)
	}
	if err := set(); err != nil {
		return err
	}
	s.secrets.setClient(client)
	defer s.checkSoon()
	if err := s.secrets.save(); err != nil {
		return fmt.Errorf("the provider is set, but its secret will not outlast a restart: %w", err)
	}
	return nil
}

// CheckIssuer reports whether the issuer of a trust answers.
func (s *Service) CheckIssuer(ctx context.Context, issuer string) error {
	return s.workloads.CheckIssuer(ctx, issuer)
}
