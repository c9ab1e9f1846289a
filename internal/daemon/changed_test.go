//go:build unix

package daemon

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/base/settings"
	"tunneld/internal/testing/simnet"
)

const allowAll = "[[allow]]\nfrom = [\"*\"]\nto = [\"*\"]\nports = [\"*\"]\n"

// changes makes a call that must succeed and say whether it changed anything.
func changes[Req, Resp any](b *box, route api.Route[Req, Resp], req Req) bool {
	b.t.Helper()
	var changed *bool
	_, err := route.Call(api.OnChange(b.t.Context(), func(c bool) { changed = &c }), b.client, req)
	require.NoError(b.t, err)
	require.NotNil(b.t, changed)
	return *changed
}

func changesOnce[Req, Resp any](b *box, route api.Route[Req, Resp], req Req) {
	b.t.Helper()
	assert.True(b.t, changes(b, route, req), "the first time")
	assert.False(b.t, changes(b, route, req), "the second time")
}

func TestOnlyTheFirstCallChangesSomething(t *testing.T) {
	t.Parallel()
	sim := simnet.New(1)
	a, b := newBox(t, sim, "a"), newBox(t, sim, "b")
	changesOnce(a, api.Up, api.UpRequest{Name: "a", Host: &api.HostOptions{Direct: true}, NoInvite: true})
	assert.Empty(t, must(a, api.ListInvites, api.None{}).Invites)
	assert.True(t, changes(a, api.Up, hosting()), "an invite")
	changesOnce(b, api.Up, api.UpRequest{Name: "b", Invite: must(a, api.CreateInvite, api.DefaultFirstInvite).Text})
	changesOnce(b, api.Connect, api.ConnectRequest{Peer: "a", Address: netip.AddrPortFrom(a.host.Addr(), port).String()})
	changesOnce(b, api.Down, api.None{})
	changesOnce(b, api.Up, api.UpRequest{})
	assert.False(t, changes(b, api.ChangeSettings, settings.Values{"spray": []byte("true")}), "the default")
	changesOnce(b, api.ChangeSettings, settings.Values{"spray": []byte("false")})

	for level, tag := range []string{"one", "two"} {
		changesOnce(a, api.TagMember, api.MemberRequest{Member: "b", Tags: []string{tag}})
		changesOnce(a, api.SetPolicy, api.PolicyRequest{Source: allowAll})
		changesOnce(a, api.ClearPolicy, api.None{})
		changesOnce(a, api.ApproveRoute, api.RouteRequest{Member: "b", Routes: []api.Destination{
			{Network: netip.PrefixFrom(netip.AddrFrom4([4]byte{192, 168, byte(level), 0}), 24)},
		}})
		changesOnce(a, api.RevokeInvite, api.RevokeRequest{Invite: must(a, api.CreateInvite, api.DefaultFirstInvite).ID})
		assert.Equal(t, level == 0, changes(a, api.RaiseLevel, api.LevelRequest{Level: 2}))
	}
	changesOnce(a, api.ExpireMember, api.ExpireRequest{Member: "b", Until: time.Now().Add(time.Hour)})
	changesOnce(a, api.ExpireMember, api.ExpireRequest{Member: "b"})
	changesOnce(a, api.SetSilence, api.SilenceRequest{After: 100 * time.Hour})
	changesOnce(a, api.AddAdmin, api.AddAdminRequest{Member: "b", Role: api.AdminAdmit})
	assert.True(t, changes(a, api.SetRecoveryKey, api.RecoveryKeyRequest{Key: identity.NewKey().ID()}))
	assert.True(t, changes(a, api.RemoveAdmin, api.RemoveAdminRequest{Member: "b"}))
	changesOnce(b, api.Leave, api.LeaveRequest{Local: true})
}

func TestEveryRouteThatCanChangeSomethingSaysWhetherItDid(t *testing.T) {
	onlyRead := []string{"/v1/flows", "/v1/policy/check", "/v1/policy/diff", "/v1/policy/past", "/v1/routes/approve/check"}
	const alwaysChanges = "/v1/console" // each link is new
	frozen, err := os.ReadFile("../testing/compat/testdata/api.txt")
	require.NoError(t, err)
	routes := regexp.MustCompile(`(?m)^POST (\S+) request:`).FindAllStringSubmatch(string(frozen), -1)
	require.NotEmpty(t, routes)

	a := newBox(t, simnet.New(1), "a")
	transport := http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", a.client.Socket)
	}}
	for _, route := range routes {
		path := route[1]
		if slices.Contains(onlyRead, path) || path == alwaysChanges || strings.Contains(string(frozen), "POST "+path+" is open to anyone") {
			continue
		}
		req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://tunneld"+path, nil)
		require.NoError(t, err)
		resp, err := transport.RoundTrip(req)
		require.NoError(t, err)
		resp.Body.Close()
		assert.Equal(t, "false", resp.Header.Get("Tunneld-Changed"), "wrap the handler of %s in change", path)
	}
}
