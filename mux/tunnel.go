package mux

import (
	"context"
	"errors"
	"net/netip"
	"sync"
	"sync/atomic"

	"golang.zx2c4.com/wireguard/tun"

	"tunneld/identity"
	"tunneld/internal/base/tally"
)

// A Router says which addresses belong to which peer. Its methods are called
// from several goroutines, Route for every packet, and must not block.
type Router interface {
	// Route returns the peer that owns dst.
	Route(dst netip.Addr) (identity.ID, bool)
	// Prefixes returns the addresses that Route gives to peer: none if the
	// peer may not exchange packets. The result must not change afterwards.
	Prefixes(peer identity.ID) []netip.Prefix
	// Branched reports whether dst is on the [Branch] of the peer that owns it.
	Branched(dst netip.Addr) bool
}

// A StandbyRouter is a Router that lets several peers send from one address, as the
// routers of a subnet without NAT may.
type StandbyRouter interface {
	Router
	// Accepts reports whether peer may send from src, though Route does not give src to
	// it. It is asked only about a packet that peer has sealed, and must not block.
	// Route may give src to peer from then on.
	Accepts(peer identity.ID, src netip.Addr) bool
}

// A Filter says which packets may pass. Its methods are called from several
// goroutines, borrow the packet, and must not block.
type Filter interface {
	Inbound(from identity.ID, packet []byte) bool
	Outbound(to identity.ID, packet []byte) bool
}

// TunnelConfig is what a Tunnel needs. All fields are required.
type TunnelConfig struct {
	// Device belongs to the Tunnel, even if NewTunnel fails. If it has a File,
	// the Tunnel sets that file's read deadline to interrupt Read.
	Device tun.Device
	Router Router
	Filter Filter
}

var packetsHeader = Header{Kind: Packets, Method: "ip", Version: 1}

// A Tunnel carries IP packets between a device and peers, sealed by WireGuard.
// It opens a packets stream to a peer when there is first something to send.
type Tunnel struct {
	mux      *Mux
	router   Router
	counters *tally.Counters
	device   *filteredDevice
	bind     *bind
	engine   *engine

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup // the peers' goroutines

	mu        sync.RWMutex
	peers     map[identity.ID]*tunnelPeer
	heldBytes int
	releasing []*tunnelPeer // peers whose held packets can now be sent
	releases  atomic.Bool   // whether there are any
}

// NewTunnel starts carrying packets over m, which can have only one Tunnel.
func NewTunnel(m *Mux, c TunnelConfig) (*Tunnel, error) {
	t := &Tunnel{mux: m, router: c.Router, counters: m.cfg.Counters, peers: make(map[identity.ID]*tunnelPeer)}
	t.ctx, t.cancel = context.WithCancel(context.Background())
	t.device = newFilteredDevice(t, c.Device, c.Filter)
	t.bind = newBind(t)
	var err error
	if t.engine, err = newEngine(t.device, t.bind, c.Router, t.counters, m.cfg.Log); err != nil {
		return nil, err
	}
	m.setPacketSink(t.bind)
	m.Handle(packetsHeader, t.accept)
	return t, nil
}

// Refresh applies a change in the Router's answers, and ends the exchange with
// peers that no longer have a prefix. Its cost grows only with the peers in use.
func (t *Tunnel) Refresh() {
	t.engine.refresh()
	t.mu.RLock()
	defer t.mu.RUnlock()
	for id, p := range t.peers {
		if len(t.router.Prefixes(id)) == 0 {
			p.interrupt()
		}
	}
}

// Done is closed once the Tunnel has stopped: after Close, or because the
// device was taken away.
func (t *Tunnel) Done() <-chan struct{} { return t.engine.wg.Wait() }

// Close ends every packets stream and closes the device.
func (t *Tunnel) Close() error {
	err := t.device.Close()
	t.stopPeers()
	t.engine.wg.Close()
	return err
}

// stopPeers must come before WireGuard closes, which it cannot safely do while
// it is being asked to send.
func (t *Tunnel) stopPeers() {
	t.mu.Lock()
	t.cancel()
	t.mu.Unlock()
	t.running.Wait()
}

// peer returns nil if id is idle.
func (t *Tunnel) peer(id identity.ID) *tunnelPeer {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.peers[id]
}

// wakeLocked returns id's peer, which it starts if need be, or nil once the
// Tunnel is closed.
func (t *Tunnel) wakeLocked(id identity.ID) *tunnelPeer {
	if t.ctx.Err() != nil {
		return nil
	}
	p := t.peers[id]
	if p == nil {
		p = newTunnelPeer(t, id)
		t.peers[id] = p
		t.running.Go(p.run)
	}
	return p
}

// accept hands a stream that a peer opened to that peer's goroutine.
func (t *Tunnel) accept(s *Stream) {
	o, err := readOffer(s)
	if err == nil {
		err = t.enqueue(o)
	}
	if err != nil {
		s.Abort(CodeDenied, err.Error())
		return
	}
	<-s.Context().Done()
}

func (t *Tunnel) enqueue(o *offer) error {
	id := o.stream.Peer()
	if len(t.router.Prefixes(id)) == 0 {
		return errNoPrefixes
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.wakeLocked(id)
	if p == nil {
		return errors.New("the tunnel is closed")
	}
	select {
	case p.offers <- o:
		return nil
	default:
		return errors.New("too many packets streams at once")
	}
}
