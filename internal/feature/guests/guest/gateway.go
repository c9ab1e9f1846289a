// Package guest serves stock WireGuard apps. A [Gateway] is a second
// wireguard-go device, on its own port, whose peers are the guests of one node.
// It passes packets between them, the node's interface and the node's peers.
package guest

import (
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"sync/atomic"

	"golang.zx2c4.com/wireguard/device"

	"tunneld/identity"
	"tunneld/internal/base/tally"
	"tunneld/internal/feature/guests/guest/wgshim"
	"tunneld/internal/machine/underlay"
)

// A Guest is one WireGuard app.
type Guest struct {
	ID         identity.ID
	Key        PublicKey
	IPv4, IPv6 netip.Addr
	// Endpoint, if valid, is where it was last heard. It is greeted there, since
	// an idle app would take minutes to notice that its gateway has restarted.
	Endpoint netip.AddrPort
}

// A Filter judges what a guest sends, and what it would be sent.
type Filter interface {
	Inbound(from identity.ID, packet []byte) bool
	Outbound(to identity.ID, packet []byte) bool
	// Reset returns the answer to a packet that either has refused, or nil.
	Reset(guest identity.ID, packet []byte) []byte
}

// A Tunnel is the node's, of which the Gateway is a branch.
type Tunnel interface {
	// WriteLocal writes to the node's interface, and may change bufs.
	WriteLocal(bufs [][]byte, offset int) (int, error)
	// Wake says that [Gateway.Read] has packets again.
	Wake()
}

// Config is what a Gateway needs. All fields are required, and the functions
// must not block.
type Config struct {
	Key     PrivateKey
	Network underlay.Network
	Port    uint16
	Tunnel  Tunnel
	Filter  Filter
	// Local reports whether an address is reached through the node's interface.
	Local func(netip.Addr) bool
	// NameServer reports whether the node answers guests' lookups at an address. It judges
	// those itself, so they pass whatever the Filter would say.
	NameServer func(netip.Addr) bool
	// Shook is called when a handshake may have changed [Gateway.Contacts].
	Shook    func()
	Counters *tally.Counters
	Log      *slog.Logger
}

// A Gateway serves guests. Set and Close must not overlap; anything else may.
type Gateway struct {
	cfg               Config
	wg                *device.Device
	guests            atomic.Pointer[directory]
	toGuests, toPeers *queue
	inbound, outbound *wgshim.Window
}

// A directory is replaced, not changed.
type directory struct {
	byAddr map[netip.Addr]*served
	byKey  map[PublicKey]*served
}

// served is a guest that WireGuard knows.
type served struct {
	Guest
	backlog func() int
}

// Start opens the port, with no guests yet.
func Start(cfg Config) (*Gateway, error) {
	g := &Gateway{cfg: cfg}
	g.guests.Store(new(directory))
	link, bind := newLink(g), &bind{Gateway: g}
	g.toGuests, g.toPeers = &queue{filled: link.ready.Notify}, &queue{filled: cfg.Tunnel.Wake}
	g.inbound, g.outbound = wgshim.NewWindow(link.closed), wgshim.NewWindow(link.closed)
	g.wg = device.NewDevice(link, bind, wgshim.Logger(cfg.Counters, cfg.Log))
	bind.checker.Init(device.NoisePublicKey(cfg.Key.Public()))
	bind.inUse = wgshim.Sessions(g.wg)
	err := g.wg.IpcSet(fmt.Sprintf("private_key=%x\nlisten_port=%d\n", cfg.Key.secret, cfg.Port))
	if err == nil {
		err = g.wg.Up()
	}
	if err != nil {
		g.wg.Close()
		return nil, err
	}
	return g, nil
}

// Set replaces the guests. Those that stay are not disturbed, and one that
// cannot be served does not keep the others from it.
func (g *Gateway) Set(guests []Guest) (err error) {
	old, next := g.guests.Load(), &directory{make(map[netip.Addr]*served), make(map[PublicKey]*served)}
	for _, guest := range guests {
		if s := old.byKey[guest.Key]; s != nil && s.IPv4 == guest.IPv4 {
			next.list(s)
		}
	}
	// WireGuard vouches for a packet's source address, so a guest must lose its
	// keys before the directory can give that address to another.
	for key := range old.byKey {
		if next.byKey[key] == nil {
			g.wg.RemovePeer(device.NoisePublicKey(key))
		}
	}
	for _, guest := range guests {
		if next.byKey[guest.Key] != nil {
			continue
		}
		if s, failure := g.add(guest); failure != nil {
			err = fmt.Errorf("the guest at %s: %w", guest.IPv4, failure)
		} else {
			next.list(s)
		}
	}
	g.guests.Store(next)
	return err
}

func (d *directory) list(s *served) { d.byAddr[s.IPv4], d.byAddr[s.IPv6], d.byKey[s.Key] = s, s, s }

func (g *Gateway) add(guest Guest) (*served, error) {
	settings := fmt.Sprintf("public_key=%x\nallowed_ip=%s/32\nallowed_ip=%s/128\n", guest.Key[:], guest.IPv4, guest.IPv6)
	if guest.Endpoint.IsValid() {
		settings += fmt.Sprintf("endpoint=%s\n", guest.Endpoint)
	}
	if err := g.wg.IpcSet(settings); err != nil {
		return nil, err
	}
	peer := g.wg.LookupPeer(device.NoisePublicKey(guest.Key))
	if peer == nil {
		return nil, errors.New("it has the gateway's own key")
	}
	wgshim.ClearFinalizers(peer)
	if guest.Endpoint.IsValid() {
		_ = peer.SendHandshakeInitiation(false) // WireGuard repeats it
	}
	return &served{guest, wgshim.Backlog(peer)}, nil
}

// Close frees the port, and ends every goroutine.
func (g *Gateway) Close() { g.wg.Close() }
