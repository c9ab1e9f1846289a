package mux

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"

	"golang.zx2c4.com/wireguard/tun"

	"tunneld/identity"
	"tunneld/internal/base/tally"
	"tunneld/internal/base/task"
	"tunneld/internal/wire/offload"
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

// A standbyRouter is a Router that lets several peers send from one address, as the
// routers of a subnet without NAT may.
type standbyRouter interface {
	// Accepts reports whether peer may send from src, though Route does not give src to
	// it. It is asked only about a packet that peer has sealed, and must not block.
	// Route may give src to peer from then on.
	Accepts(peer identity.ID, src netip.Addr) bool
}

// A Filter says which packets may pass. Its methods are called from several
// goroutines, borrow the packet, and must not block.
//
// A packet may stand for a run of one flow's TCP segments or UDP datagrams: one set of
// headers before all their payloads. Its TCP or UDP checksum may not be filled in yet.
type Filter interface {
	Inbound(from identity.ID, packet []byte) bool
	Outbound(to identity.ID, packet []byte) bool
}

// TunnelConfig is what a Tunnel needs. All fields are required.
type TunnelConfig struct {
	// Device belongs to the Tunnel, even if NewTunnel fails.
	Device tun.Device
	Router Router
	Filter Filter
}

// The versions differ in where their keys come from: see [wireGuardKeying] and [streamKeying].
var (
	wireGuardHeader = Header{Kind: Packets, Method: "ip", Version: 1}
	packetsHeader   = Header{Kind: Packets, Method: "ip", Version: 2}
)

// A Tunnel carries sealed IP packets between a device and peers. It opens a packets
// stream to a peer when there is first something to send.
//
// Each of the device's queues has a [sender] and a [receiver].
type Tunnel struct {
	mux       *Mux
	header    Header // the highest version that it speaks
	router    Router
	filter    Filter
	counters  *tally.Counters
	device    tun.Device
	runs      offload.Runs // what the device takes
	receivers []*receiver

	branch     atomic.Pointer[Branch]
	branchWake task.Signal
	readBranch sync.Once

	tasks       *task.Group
	closeDevice func() error
	done        chan struct{}

	mu        sync.RWMutex
	peers     map[identity.ID]*tunnelPeer
	woken     int // peers so far
	heldBytes int
}

// NewTunnel starts carrying packets over m, which can have only one Tunnel.
func NewTunnel(m *Mux, c TunnelConfig) (*Tunnel, error) { return newTunnel(m, c, packetsHeader) }

func newTunnel(m *Mux, c TunnelConfig, highest Header) (*Tunnel, error) {
	device, blocks := framesOf(c.Device)
	queues, err := device.Queues()
	if err != nil {
		return nil, errors.Join(fmt.Errorf("opening the device's queues: %w", err), c.Device.Close())
	}
	t := &Tunnel{
		mux: m, header: highest, router: c.Router, filter: c.Filter, counters: m.cfg.Counters, device: c.Device, runs: device.Runs(),
		branchWake: task.NewSignal(), tasks: task.NewGroup(context.Background()), closeDevice: sync.OnceValue(c.Device.Close),
		done: make(chan struct{}), peers: make(map[identity.ID]*tunnelPeer),
	}
	for _, q := range queues {
		t.receivers = append(t.receivers, newReceiver(t, q, blocks))
	}
	var senders sync.WaitGroup
	for lane, q := range queues {
		t.tasks.Go(t.receivers[lane].run)
		senders.Go(func() {
			newSender(t, lane).run(q)
			_ = t.closeDevice() // Close returns the error
		})
	}
	go func() {
		for range c.Device.Events() { // some devices wait until theirs are taken
		}
	}()
	go func() {
		senders.Wait()
		t.tasks.Stop()
		close(t.done)
	}()
	m.tunnel.Store(t)
	m.Handle(wireGuardHeader, t.accept)
	m.Handle(highest, t.accept)
	return t, nil
}

// Refresh applies a change in the Router's answers, and ends the exchange with
// peers that no longer have a prefix. Its cost grows only with the peers in use.
func (t *Tunnel) Refresh() {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for id, p := range t.peers {
		if len(t.router.Prefixes(id)) == 0 {
			p.wake.Notify()
		}
	}
}

// Done is closed once the Tunnel has stopped: after Close, or because the
// device was taken away.
func (t *Tunnel) Done() <-chan struct{} { return t.done }

// Close ends every packets stream and closes the device.
func (t *Tunnel) Close() error {
	err := t.closeDevice()
	t.tasks.Stop()
	<-t.done
	return err
}

func (t *Tunnel) closed() bool { return t.tasks.Context().Err() != nil }

// A route is where an address leads. It is kept for one batch, whose packets mostly share it.
type route struct {
	addr   netip.Addr
	routed bool
	id     identity.ID
}

// find reports whether addr belongs to another node, whose ID is then in r.
func (r *route) find(t *Tunnel, addr netip.Addr) bool {
	if addr != r.addr {
		*r = route{addr: addr}
		if addr.IsValid() {
			r.id, r.routed = t.router.Route(addr)
			r.routed = r.routed && r.id != t.mux.self
		}
	}
	return r.routed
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
	if t.closed() {
		return nil
	}
	p := t.peers[id]
	if p == nil {
		p = newTunnelPeer(t, id, t.woken)
		t.woken++
		t.peers[id] = p
		t.tasks.Go(p.run)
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
