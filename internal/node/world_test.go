package node

import (
	"bytes"
	"context"
	"log/slog"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	wgtun "golang.zx2c4.com/wireguard/tun"
	"golang.zx2c4.com/wireguard/tun/tuntest"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/feature/status"
	"tunneld/internal/session/invite"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
	"tunneld/internal/testing/simnet"
	"tunneld/rendezvous"
)

// A world is whole nodes and servers on a simulated network and clock, with a
// round trip of 40 ms between sites.
type world struct {
	*testing.T
	net *simnet.Net
}

func simulate(t *testing.T, scenario func(w *world)) {
	synctest.Test(t, func(t *testing.T) { scenario(&world{t, simnet.New(1)}) })
}

// within waits for something to hold, in simulated time.
func (w *world) within(limit time.Duration, what string, holds func() bool) {
	w.Helper()
	for deadline := time.Now().Add(limit); !holds(); time.Sleep(10 * time.Millisecond) {
		require.False(w, time.Now().After(deadline), "not within %v: %s", limit, what)
	}
}

// serve runs a rendezvous on a machine, and returns it with its locator.
func (w *world) serve(on *simnet.Host, key identity.Key) (*rendezvous.Server, string) {
	server, err := rendezvous.Serve(rendezvous.ServerConfig{
		Key: key, Network: on, Port: rendezvous.DefaultPort, OtherPort: rendezvous.DefaultOtherPort,
	})
	require.NoError(w, err)
	w.Cleanup(func() { server.Close() })
	return server, server.Locator(on.Addr().String()).String()
}

// twoHomes returns a session whose members a and b stand behind home routers.
func (w *world) twoHomes(opts store.Hosting) (host, a, b *machine) {
	host = w.machine("host", simnet.Public).mustHost(opts)
	inv := host.invite(2, time.Hour)
	return host, w.machine("a", simnet.Home).mustJoin(inv), w.machine("b", simnet.Home).mustJoin(inv)
}

// A machine has a disk and a place in the network, and at times a node.
type machine struct {
	*Node // nil while down
	w     *world
	name  string
	dir   string // of its store
	site  *simnet.Host
	cfg   Config

	device   *tuntest.ChannelTUN
	received chan []byte
}

func (w *world) machine(name string, kind simnet.Kind) *machine {
	dir := w.TempDir()
	disk, err := store.Open(dir)
	require.NoError(w, err)
	m := &machine{w: w, name: name, dir: dir, site: w.net.Host(name, kind), received: make(chan []byte, 64)}
	m.cfg = Config{
		Network:       m.site,
		Store:         disk,
		Port:          defaultPort,
		MTU:           1280,
		OpenDevice:    m.openDevice,
		LocalNetworks: func() ([]netip.Prefix, error) { return m.site.Addrs(), nil },
		Log:           slog.New(slog.NewTextHandler(w.Output(), &slog.HandlerOptions{Level: slog.LevelDebug})).With("node", name),
	}
	w.Cleanup(func() {
		m.down()
		disk.Close()
	})
	return m
}

func (m *machine) openDevice([]netip.Prefix, int) (wgtun.Device, error) {
	m.device = tuntest.NewChannelTUN()
	m.device.Inbound = m.received
	return m.device.TUN(), nil
}

func (m *machine) tryHost(opts store.Hosting) (err error) {
	m.Node, err = Host(m.w.Context(), m.cfg, m.name, opts)
	return err
}

func (m *machine) mustHost(opts store.Hosting) *machine {
	require.NoError(m.w, m.tryHost(opts))
	return m
}

func (m *machine) invite(uses int, ttl time.Duration) invite.Invite {
	issued, err := m.Authority.Invite(roster.Invite{Uses: uses, Expires: time.Now().Add(ttl)})
	require.NoError(m.w, err)
	inv, err := invite.Parse(issued.Secret.String())
	require.NoError(m.w, err)
	return inv
}

func (m *machine) tryJoin(inv invite.Invite) (err error) {
	m.Node, err = Join(m.w.Context(), m.cfg, inv, m.name)
	return err
}

func (m *machine) mustJoin(inv invite.Invite) *machine {
	require.NoError(m.w, m.tryJoin(inv))
	return m
}

func (m *machine) resume() {
	var err error
	m.Node, err = Resume(m.cfg)
	require.NoError(m.w, err)
}

func (m *machine) down() {
	if m.Node != nil {
		require.NoError(m.w, m.Close())
		m.Node = nil
	}
}

// crash stops the node without a word to anyone.
func (m *machine) crash() {
	m.site.BlockUDP(true)
	m.down()
	m.site.BlockUDP(false)
}

func (m *machine) addr() netip.Addr { return status.Describe(m.Roster.Current(), m.id()).Self.IPv4 }

// sees returns other's entry in m's status, which is zero if there is none.
func (m *machine) sees(other *machine) api.Peer {
	for _, peer := range m.Status(context.Background()).Peers {
		if peer.Name == other.name {
			return peer
		}
	}
	return api.Peer{}
}

// delivers sends one IP packet, and reports whether it arrives within the limit.
func (m *machine) delivers(to *machine, limit time.Duration) bool {
	packet := tuntest.Ping(to.addr(), m.addr())
	for len(to.received) > 0 {
		<-to.received
	}
	m.device.Outbound <- packet
	select {
	case got := <-to.received:
		return bytes.Equal(packet, got)
	case <-time.After(limit):
		return false
	}
}

// reaches requires that a packet gets through each way within the limit.
func (m *machine) reaches(to *machine, limit time.Duration) {
	m.w.Helper()
	m.w.within(limit, m.name+" reaches "+to.name, func() bool {
		return m.delivers(to, 100*time.Millisecond) && to.delivers(m, 100*time.Millisecond)
	})
}

// requireUntouched requires that m is in no session and holds no socket.
func (m *machine) requireUntouched() {
	m.w.Helper()
	_, _, member, err := m.cfg.Store.Membership()
	require.NoError(m.w, err)
	require.False(m.w, member)
	prefs, err := m.cfg.Store.Prefs()
	require.NoError(m.w, err)
	require.Zero(m.w, prefs)
	require.Zero(m.w, m.site.Sockets())
}

const defaultPort = 6107

func (m *machine) id() identity.ID { return m.Roster.Self() }

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
