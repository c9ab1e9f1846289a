package mux

import (
	"crypto/ecdh"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"golang.zx2c4.com/wireguard/conn"
	"golang.zx2c4.com/wireguard/device"
	"golang.zx2c4.com/wireguard/tun"

	"tunneld/identity"
	"tunneld/internal/base/tally"
	"tunneld/internal/base/wgshim"
)

// An engine is wireguard-go's device, and what it has been told of peers.
type engine struct {
	wg        *device.Device
	publicKey device.NoisePublicKey
	router    Router
	log       *slog.Logger

	mu    sync.Mutex
	peers map[device.NoisePublicKey]*enginePeer
}

type enginePeer struct {
	id       identity.ID
	prefixes []netip.Prefix
}

// newEngine draws a new key. It closes dev if it fails.
func newEngine(dev tun.Device, bind conn.Bind, router Router, counters *tally.Counters, log *slog.Logger) (*engine, error) {
	wg := device.NewDevice(dev, bind, wgshim.Logger(counters, log))
	wg.DisableSomeRoamingForBrokenMobileSemantics()
	key, err := ecdh.X25519().GenerateKey(rand.Reader)
	if err == nil {
		err = errors.Join(wg.IpcSet(fmt.Sprintf("private_key=%x\n", key.Bytes())), wg.Up())
	}
	if err != nil {
		wg.Close()
		return nil, fmt.Errorf("starting WireGuard: %w", err)
	}
	return &engine{
		wg:        wg,
		publicKey: device.NoisePublicKey(key.PublicKey().Bytes()),
		router:    router,
		log:       log,
		peers:     make(map[device.NoisePublicKey]*enginePeer),
	}, nil
}

// add refuses a key that is in use, or one member could take over another's
// place in WireGuard by claiming its key.
func (e *engine) add(id identity.ID, t terms) (*device.Peer, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.peers[t.key] != nil || t.key == e.publicKey {
		return nil, errors.New("the peer offered another node's WireGuard key")
	}
	p := &enginePeer{id: id}
	settings := fmt.Sprintf("public_key=%x\npreshared_key=%x\nendpoint=%s\n", t.key[:], t.preshared[:], id)
	if err := e.wg.IpcSet(settings + p.reroute(e.router.Prefixes(id))); err != nil {
		e.wg.RemovePeer(t.key)
		return nil, err
	}
	e.peers[t.key] = p
	peer := e.wg.LookupPeer(t.key)
	wgshim.ClearFinalizers(peer)
	e.loadedUntil().Store(0)
	return peer, nil
}

func (e *engine) remove(key device.NoisePublicKey) {
	e.wg.RemovePeer(key) // waits for the peer's packets to be written
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.peers, key)
}

func (e *engine) refresh() {
	e.mu.Lock()
	defer e.mu.Unlock()
	for key, p := range e.peers {
		changes := p.reroute(e.router.Prefixes(p.id))
		if changes == "" || e.wg.LookupPeer(key) == nil {
			continue
		}
		if err := e.wg.IpcSet(fmt.Sprintf("public_key=%x\nupdate_only=true\n%s", key[:], changes)); err != nil {
			e.log.Warn("cannot change a peer's routes", "peer", p.id.Short(), "error", err)
		}
	}
}

// reroute returns the settings that give p these prefixes. They name only what
// differs, so that packets for the rest flow on.
func (p *enginePeer) reroute(prefixes []netip.Prefix) string {
	if slices.Equal(p.prefixes, prefixes) {
		return ""
	}
	var settings strings.Builder
	for _, prefix := range p.prefixes {
		if !slices.Contains(prefixes, prefix) {
			fmt.Fprintf(&settings, "allowed_ip=-%s\n", prefix)
		}
	}
	for _, prefix := range prefixes {
		if !slices.Contains(p.prefixes, prefix) {
			fmt.Fprintf(&settings, "allowed_ip=%s\n", prefix)
		}
	}
	p.prefixes = prefixes
	return settings.String()
}
