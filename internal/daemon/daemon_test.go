//go:build unix

package daemon

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	wgtun "golang.zx2c4.com/wireguard/tun"
	"golang.zx2c4.com/wireguard/tun/tuntest"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/testing/simnet"
	"tunneld/rendezvous"
)

const port = 6107

// A box is a simulated machine whose daemon has a real socket and store.
type box struct {
	t       *testing.T
	host    *simnet.Host
	config  Config
	client  api.Client
	stop    func()
	noTUN   atomic.Bool
	checked chan struct{} // signalled when the daemon begins to come up
}

func newBox(t *testing.T, net *simnet.Net, name string) *box {
	dir, err := os.MkdirTemp("", "daemon") // short enough for a socket
	require.NoError(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	b := &box{t: t, host: net.Host(name, simnet.Public), checked: make(chan struct{}, 1)}
	b.client.Socket = filepath.Join(dir, "sock")
	b.config = Config{
		Socket: b.client.Socket, StateDir: filepath.Join(dir, "state"),
		Interface: "test0", Port: port, Log: slog.New(slog.DiscardHandler),
		Machine: Machine{
			Network:       b.host,
			CheckDevice:   b.checkDevice,
			LocalNetworks: func() ([]netip.Prefix, error) { return nil, nil },
			OpenDevice: func(string, []netip.Prefix, int) (wgtun.Device, error) {
				return tuntest.NewChannelTUN().TUN(), nil
			},
		},
	}
	b.start()
	return b
}

func (b *box) checkDevice(string) error {
	select {
	case b.checked <- struct{}{}:
	default:
	}
	if b.noTUN.Load() {
		return errors.New("no TUN driver")
	}
	return nil
}

func (b *box) start() {
	ctx, cancel := context.WithCancel(b.t.Context())
	done := make(chan error, 1)
	go func() { done <- Run(ctx, b.config) }()
	b.stop = sync.OnceFunc(func() {
		cancel()
		assert.NoError(b.t, <-done)
		assert.NoFileExists(b.t, b.config.Socket)
		assert.Zero(b.t, b.host.Sockets())
	})
	b.t.Cleanup(b.stop)
	b.await(func() bool { _, err := os.Stat(b.config.Socket); return err == nil })
}

func (b *box) restart() { b.stop(); b.start() }

func (b *box) await(holds func() bool) {
	b.t.Helper()
	require.Eventually(b.t, holds, 30*time.Second, time.Millisecond)
}

func must[Req, Resp any](b *box, route api.Route[Req, Resp], req Req) Resp {
	b.t.Helper()
	resp, err := route.Call(b.t.Context(), b.client, req)
	require.NoError(b.t, err)
	return resp
}

func refused[Req, Resp any](b *box, route api.Route[Req, Resp], req Req, why string) {
	b.t.Helper()
	_, err := route.Call(b.t.Context(), b.client, req)
	assert.ErrorContains(b.t, err, why)
}

func (b *box) status() api.Status { return must(b, api.GetStatus, api.None{}) }

// hosting asks for a session whose first invite has one use.
func hosting() api.UpRequest {
	return api.UpRequest{Name: "a", Host: &api.HostOptions{Direct: true}, FirstInvite: api.InviteRequest{Uses: 1, TTL: time.Hour}}
}

func TestANewDaemon(t *testing.T) {
	a := newBox(t, simnet.New(1), "a")
	assert.Equal(t, api.Status{State: api.StateNew, Peers: []api.Peer{}}, a.status())
	refused(a, api.Up, api.UpRequest{}, "tunneld up --host")
	refused(a, api.Up, api.UpRequest{Invite: "x", Host: &api.HostOptions{}}, "not both")
	refused(a, api.Up, api.UpRequest{Invite: "x"}, "invite")
	refused(a, api.Ping, api.PingRequest{Peer: "b"}, "no session")
	assert.Equal(t, api.StateNew, must(a, api.Down, api.None{}).State)
}

func TestUpAndDownOutliveTheDaemon(t *testing.T) {
	a := newBox(t, simnet.New(1), "a")
	first := must(a, api.Up, hosting())
	a.restart()
	assert.Equal(t, api.StateUp, a.status().State, "the very first answer")

	assert.Equal(t, api.StateDown, must(a, api.Down, api.None{}).State)
	assert.Zero(t, a.host.Sockets())
	a.restart()
	assert.Equal(t, api.StateDown, a.status().State)
	refused(a, api.CreateInvite, api.DefaultFirstInvite, "the tunnel is down")

	for range 2 {
		again := must(a, api.Up, api.UpRequest{})
		assert.Equal(t, api.StateUp, again.State)
		assert.Equal(t, first.Self, again.Self)
		assert.Nil(t, again.Invite)
	}
	a.restart()
	assert.Equal(t, api.StateUp, a.status().State)
}

func TestHostingAgainGivesAFreshInvite(t *testing.T) {
	a := newBox(t, simnet.New(1), "a")
	first, second := must(a, api.Up, hosting()), must(a, api.Up, hosting())
	assert.Equal(t, first.Session, second.Session)
	assert.NotEqual(t, first.Text, second.Text)
	assert.Empty(t, second.Notices)

	third := must(a, api.Up, api.UpRequest{Name: "z", Host: &api.HostOptions{Range: netip.MustParsePrefix("10.9.0.0/24")}})
	assert.Equal(t, first.Self, third.Self)
	assert.Len(t, third.Notices, 2)
	assert.Equal(t, api.DefaultFirstInvite.Uses, third.Uses)
}

func TestAHostCanAdvertiseAnotherAddress(t *testing.T) {
	a := newBox(t, simnet.New(1), "a")
	first := must(a, api.Up, hosting())
	second := must(a, api.Up, api.UpRequest{Host: &api.HostOptions{Advertise: []string{"vpn.example.com"}}})
	assert.Equal(t, first.Session, second.Session)
	assert.Contains(t, second.Reach, "vpn.example.com")

	refused(a, api.Up, api.UpRequest{Host: &api.HostOptions{Advertise: []string{"vpn.example.com:none"}}}, "--advertise")
	assert.Contains(t, must(a, api.CreateInvite, api.DefaultFirstInvite).Reach, "vpn.example.com")
}

func TestAHostCanAddARendezvous(t *testing.T) {
	net := simnet.New(1)
	a, outside := newBox(t, net, "a"), net.Host("server", simnet.Public)
	server, err := rendezvous.Serve(rendezvous.ServerConfig{
		Key: identity.NewKey(), Network: outside, Port: rendezvous.DefaultPort, OtherPort: rendezvous.DefaultOtherPort,
	})
	require.NoError(t, err)
	defer server.Close()
	first := must(a, api.Up, hosting())
	locator := server.Locator(outside.Addr().String()).String()
	second := must(a, api.Up, api.UpRequest{Host: &api.HostOptions{Rendezvous: []string{locator}}})
	assert.Equal(t, first.Session, second.Session)
	assert.Contains(t, second.Reach, outside.Addr().String())
}

func TestJoining(t *testing.T) {
	net := simnet.New(1)
	a, b, other := newBox(t, net, "a"), newBox(t, net, "b"), newBox(t, net, "other")
	join := api.UpRequest{Name: "b", Invite: must(a, api.Up, hosting()).Text}

	b.noTUN.Store(true)
	refused(b, api.Up, join, "no TUN driver")
	b.noTUN.Store(false)
	squatter, err := b.host.Listen(port)
	require.NoError(t, err)
	refused(b, api.Up, join, "UDP port 6107 is in use")
	squatter.Close()
	assert.Empty(t, a.status().Peers)

	joined := must(b, api.Up, join) // so the invite's one use was not spent
	assert.Equal(t, "a", must(b, api.Ping, api.PingRequest{Peer: "a"}).Peer.Name)
	must(b, api.Down, api.None{})

	refused(b, api.Up, api.UpRequest{Invite: must(other, api.Up, hosting()).Text}, "another session")
	refused(b, api.Up, hosting(), "another session")
	assert.Equal(t, api.StateDown, b.status().State)
	assert.Equal(t, joined.Self, must(b, api.Up, join).Self, "its own used invite resumes")
}

func TestASlowJoinBlocksNoStatusAndCanBeCancelled(t *testing.T) {
	net := simnet.New(1)
	a, b := newBox(t, net, "a"), newBox(t, net, "b")
	join := api.UpRequest{Invite: must(a, api.Up, hosting()).Text}
	a.stop()

	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { _, err := api.Up.Call(ctx, b.client, join); done <- err }()
	<-b.checked
	assert.Equal(t, api.StateNew, b.status().State)
	cancel()
	assert.ErrorIs(t, <-done, context.Canceled)

	assert.Equal(t, api.StateNew, must(b, api.Down, api.None{}).State)
	assert.Zero(t, b.host.Sockets())
}

func TestResumingIsRetriedUntilItWorksOrIsCalledOff(t *testing.T) {
	a := newBox(t, simnet.New(1), "a")
	must(a, api.Up, hosting())
	a.noTUN.Store(true)
	a.restart()
	status := a.status()
	assert.Equal(t, api.StateDown, status.State)
	assert.Equal(t, []string{"The daemon keeps trying to come up: no TUN driver."}, status.Notices)
	a.noTUN.Store(false)
	a.await(func() bool { return a.status().State == api.StateUp })
	assert.Empty(t, a.status().Notices)

	a.noTUN.Store(true)
	a.restart()
	assert.Empty(t, must(a, api.Down, api.None{}).Notices)
}
