package idp

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/url"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/zitadel/oidc/v3/example/server/exampleop"
	"github.com/zitadel/oidc/v3/example/server/storage"
	"github.com/zitadel/oidc/v3/pkg/oidc"
	"github.com/zitadel/oidc/v3/pkg/op"
)

// Zitadel starts zitadel/oidc's example provider. It replaces a refresh token
// at each use, gives addresses and groups by userinfo alone, and has a device
// wait 5 s between requests.
func Zitadel(t testing.TB, o Options) *Server {
	t.Helper()
	return start(t, o, func(s *Server) {
		client := storage.NativeClient(ClientID, o.Redirects...)
		if o.ClientSecret != "" {
			client = storage.WebClient(ClientID, o.ClientSecret, o.Redirects...)
		}
		z := &zitadel{groups: map[string][]string{}}
		z.Storage = storage.NewStorageWithClients(z, map[string]*storage.Client{ClientID: client})
		s.Issuer, s.product = s.origin, z
		// The example logs to the process's default logger, and to no other.
		quiet.Do(func() { slog.SetLogLoggerLevel(slog.LevelError) })
		s.handler = exampleop.SetupServer(s.Issuer, z, nil, false)
	})
}

var quiet sync.Once

// zitadel adds to the example's storage what it has no notion of: groups,
// people who come and go, and one client for both flows.
type zitadel struct {
	*storage.Storage

	mu     sync.Mutex
	groups map[string][]string // of each person who is enabled
}

func (z *zitadel) setPerson(address string, groups []string) {
	z.mu.Lock()
	defer z.mu.Unlock()
	z.groups[address] = groups
}

func (z *zitadel) disable(address string) {
	z.mu.Lock()
	defer z.mu.Unlock()
	delete(z.groups, address)
}

func (z *zitadel) person(address string) (groups []string, enabled bool) {
	z.mu.Lock()
	defer z.mu.Unlock()
	groups, enabled = z.groups[address]
	return groups, enabled
}

func (z *zitadel) signIn(b *browser, link *url.URL, address string) answer {
	b.t.Helper()
	const form = "application/x-www-form-urlencoded"
	page := b.get(link.String())
	require.Equal(b.t, http.StatusOK, page.status, page.body)
	fields := url.Values{"username": {address}, "password": {Password}}
	if code := link.Query().Get("user_code"); code != "" {
		fields.Set("user_code", code)
		b.do(http.MethodPost, b.origin+"/device/login", form, fields.Encode())
		return b.get(b.origin + "/device/confirm?action=allowed")
	}
	fields.Set("id", page.url.Query().Get("authRequestID"))
	return b.do(http.MethodPost, b.origin+"/login/username", form, fields.Encode())
}

func (z *zitadel) ExampleClientID() string { return storage.ServiceUserID }

func (z *zitadel) GetUserByUsername(address string) *storage.User { return z.GetUserByID(address) }

func (z *zitadel) GetUserByID(address string) *storage.User {
	if _, enabled := z.person(address); !enabled {
		return nil
	}
	return &storage.User{ID: address, Username: address, Password: Password, Email: address, EmailVerified: true}
}

func (z *zitadel) SetUserinfoFromToken(ctx context.Context, info *oidc.UserInfo, token, subject, origin string) error {
	if groups, _ := z.person(subject); len(groups) > 0 {
		info.AppendClaims("groups", groups)
	}
	return z.Storage.SetUserinfoFromToken(ctx, info, token, subject, origin)
}

func (z *zitadel) TokenRequestByRefreshToken(ctx context.Context, token string) (op.RefreshTokenRequest, error) {
	request, err := z.Storage.TokenRequestByRefreshToken(ctx, token)
	if err == nil && z.GetUserByID(request.GetSubject()) == nil {
		return nil, errors.New("the user is disabled")
	}
	return request, err
}

// CreateAccessAndRefreshTokens has a device's refresh token name its client,
// which the example records only for a browser's.
func (z *zitadel) CreateAccessAndRefreshTokens(ctx context.Context, request op.TokenRequest, current string) (string, string, time.Time, error) {
	if device, ok := request.(*op.DeviceAuthorizationState); ok {
		request = &storage.AuthRequest{ApplicationID: device.ClientID, UserID: device.Subject, Scopes: device.Scopes}
	}
	return z.Storage.CreateAccessAndRefreshTokens(ctx, request, current)
}

func (z *zitadel) GetClientByClientID(ctx context.Context, id string) (op.Client, error) {
	client, err := z.Storage.GetClientByClientID(ctx, id)
	return bothFlows{client}, err
}

type bothFlows struct{ op.Client }

func (bothFlows) GrantTypes() []oidc.GrantType {
	return []oidc.GrantType{oidc.GrantTypeCode, oidc.GrantTypeDeviceCode, oidc.GrantTypeRefreshToken}
}
