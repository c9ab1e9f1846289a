package mux

import (
	"errors"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.zx2c4.com/wireguard/tun"

	"tunneld/identity"
	"tunneld/internal/base/tally"
	"tunneld/internal/base/task"
	"tunneld/internal/base/wgshim"
	"tunneld/internal/wire"
)

// readErrorPause keeps a device whose reads all fail from taking a core.
const readErrorPause = 100 * time.Millisecond

// A filteredDevice is the device as WireGuard sees it: only packets that the
// Filter allows, only for peers that have keys, and only as fast as they leave.
type filteredDevice struct {
	tun.Device
	tunnel            *Tunnel
	filter            Filter
	extended          extendedFilter // the same, or nil
	source            source
	events            chan tun.Event
	inbound, outbound *wgshim.Window
	close             func() error
	branch            atomic.Pointer[Branch]
	streak            int  // batches in a row from the branch
	trains            bool // the Device takes them
	failing           bool // the last read failed
}

func newFilteredDevice(t *Tunnel, dev tun.Device, filter Filter) *filteredDevice {
	d := &filteredDevice{
		Device:   dev,
		tunnel:   t,
		filter:   filter,
		source:   newSource(dev, t.ctx.Done()),
		events:   make(chan tun.Event),
		inbound:  wgshim.NewWindow(t.ctx.Done()),
		outbound: wgshim.NewWindow(t.ctx.Done()),
		close:    sync.OnceValue(dev.Close),
	}
	d.extended, _ = filter.(extendedFilter)
	d.carryTrains()
	go d.forwardEvents()
	return d
}

func (d *filteredDevice) Close() error {
	d.tunnel.cancel()
	return d.close()
}

func (d *filteredDevice) Events() <-chan tun.Event { return d.events }

// forwardEvents keeps quiet about the interface going down, at which WireGuard
// would forget its keys without the peers knowing.
func (d *filteredDevice) forwardEvents() {
	defer close(d.events)
	for event := range d.Device.Events() {
		if event&tun.EventMTUUpdate != 0 {
			d.events <- tun.EventMTUUpdate
		}
	}
}

// Read gives a packet that must not go out a size of zero. It fails only once
// the device is closed, because WireGuard stops for good at any error.
func (d *filteredDevice) Read(bufs [][]byte, sizes []int, offset int) (n int, err error) {
	t := d.tunnel
	d.outbound.Wait()
	released, branch := t.releases.Load(), d.branch.Load()
	if released {
		n = t.readReleased(bufs, sizes, offset)
	} else {
		n, err = d.readFresh(branch, bufs, sizes, offset)
		if d.gone(err) {
			t.stopPeers()
			return 0, os.ErrClosed
		}
	}
	packets, bytes, last := 0, 0, 0
	var route routeCache
	for i, size := range sizes[:n] {
		packet := bufs[i][offset:][:size]
		if (branch == nil || !(*branch).Take(packet, true)) && d.passOutbound(&route, packet, released) {
			packets, bytes, last = packets+weight(size), bytes+size, i
		} else {
			sizes[i] = 0
		}
	}
	if packets > 0 {
		t.counters.Tunnel.Tx.Add(packets, bytes)
		d.outbound.Enter(packets, bufs[last][:offset+sizes[last]])
	}
	return n, nil
}

// gone reports whether a read's error is final, and rides out any other.
func (d *filteredDevice) gone(err error) bool {
	if err == nil || errors.Is(err, tun.ErrTooManySegments) {
		d.failing = false
		return false
	}
	if errors.Is(err, os.ErrClosed) || d.tunnel.ctx.Err() != nil {
		return true
	}
	if d.failing {
		task.Sleep(d.tunnel.ctx, readErrorPause)
	} else {
		d.tunnel.mux.cfg.Log.Warn("cannot read from the interface", "error", err)
	}
	d.failing = true
	return false
}

func (d *filteredDevice) passOutbound(route *routeCache, packet []byte, released bool) bool {
	_, dst := wire.PacketAddrs(packet)
	if !route.find(d.tunnel, dst) {
		d.tunnel.counters.Drop(tally.NoRoute, 1)
		if dst.IsGlobalUnicast() { // and not the system's own chatter
			d.tunnel.mux.refused()
		}
		return false
	}
	if !d.mayLeave(route.id, packet, released) {
		d.tunnel.mux.refused()
		d.reset(route.id, packet)
		return false
	}
	if route.peer == nil || !released && !route.peer.flowing.Load() {
		d.tunnel.hold(route.id, packet)
		return false
	}
	route.peer.markUsed()
	route.peer.gauge.note(packet)
	return true
}

// Write delivers packets that WireGuard has opened, and reuses bufs itself.
func (d *filteredDevice) Write(bufs [][]byte, offset int) (int, error) {
	defer d.inbound.HandOver(bufs[len(bufs)-1]).Done()
	branch := d.branch.Load()
	var route routeCache
	passed, packets, bytes := bufs[:0], 0, 0
	for _, buf := range bufs {
		if d.passInbound(&route, buf, buf[offset:]) && (branch == nil || !(*branch).Take(buf[offset:], false)) {
			passed = append(passed, buf)
			packets, bytes = packets+weight(len(buf)-offset), bytes+len(buf)-offset
		}
	}
	if len(passed) == 0 {
		return 0, nil
	}
	d.tunnel.counters.Tunnel.Rx.Add(packets, bytes)
	return d.Device.Write(passed, offset)
}

// passInbound takes the owner of the source address for the sender only if the
// message, whose header is still before the packet, was sealed with its keys.
// WireGuard's own check knows nothing of idle peers, so it would let a peer
// with a wide prefix use their addresses.
func (d *filteredDevice) passInbound(route *routeCache, message, packet []byte) bool {
	if len(packet) >= wire.MinTrain && !d.trains {
		d.tunnel.counters.Drop(tally.TooLarge, 1)
		return false
	}
	src, _ := wire.PacketAddrs(packet)
	if !route.find(d.tunnel, src) || route.peer == nil || !route.peer.shake.owns(message) {
		d.tunnel.counters.Drop(tally.ForgedSource, 1)
		return false
	}
	route.peer.markUsed()
	return d.filter.Inbound(route.id, packet)
}

func (p *tunnelPeer) markUsed() {
	if !p.used.Load() { // spares the cache line
		p.used.Store(true)
	}
}

// A routeCache saves looking up the same address for every packet of a batch.
type routeCache struct {
	addr   netip.Addr
	routed bool
	id     identity.ID
	peer   *tunnelPeer // nil if idle
}

func (c *routeCache) find(t *Tunnel, addr netip.Addr) bool {
	if !addr.IsValid() {
		return false
	}
	if addr != c.addr {
		c.addr = addr
		c.id, c.routed = t.router.Route(addr)
		c.routed = c.routed && c.id != t.mux.self
		c.peer = t.peer(c.id)
	}
	return c.routed
}
