package mux

import (
	"fmt"
	"net/netip"

	"golang.zx2c4.com/wireguard/conn"
	"golang.zx2c4.com/wireguard/device"

	"tunneld/identity"
	"tunneld/internal/base/tally"
)

// receiveBatch holds all of one coalesced read from a socket. WireGuard sets
// 64 KiB aside for each.
const receiveBatch = 64

// A bind is WireGuard's network: the Mux's, on which peers have IDs and no
// addresses.
type bind struct {
	tunnel *Tunnel
	inbox  *inbox
}

func newBind(t *Tunnel) *bind { return &bind{tunnel: t, inbox: newInbox()} }

func (b *bind) Open(uint16) ([]conn.ReceiveFunc, uint16, error) {
	b.inbox.setOpen(true)
	return []conn.ReceiveFunc{b.receive}, 0, nil
}

func (b *bind) Close() error {
	b.inbox.setOpen(false)
	return nil
}

func (b *bind) SetMark(uint32) error { return nil }
func (b *bind) BatchSize() int       { return receiveBatch }

func (b *bind) ParseEndpoint(text string) (conn.Endpoint, error) {
	var e endpoint
	if err := e.id.UnmarshalText([]byte(text)); err != nil {
		return nil, fmt.Errorf("endpoint: %w", err)
	}
	return &e, nil
}

// Send keeps the window shut while the Network waits for room in its socket. A
// batch is one handshake message, or transport messages under one key.
func (b *bind) Send(datagrams [][]byte, to conn.Endpoint) error {
	last := datagrams[len(datagrams)-1]
	if isTransport(last) {
		defer b.tunnel.device.outbound.HandOver(last).Done()
	}
	if p := b.tunnel.peer(to.(*endpoint).id); p != nil && p.shake.sending(last) {
		p.send(datagrams...)
	}
	return nil
}

// deliver borrows datagrams, and drops those that there is no room for.
func (b *bind) deliver(from identity.ID, datagrams [][]byte) {
	p := b.tunnel.peer(from)
	if p == nil {
		b.tunnel.counters.Drop(tally.NoKeys, len(datagrams))
		return
	}
	p.traffic.Load().rx.Add(totalSize(datagrams))
	start := 0
	for i, d := range datagrams {
		if !p.admits(d) {
			b.put(p, datagrams[start:i])
			start = i + 1
		}
	}
	b.put(p, datagrams[start:])
}

func (b *bind) put(from *tunnelPeer, datagrams [][]byte) {
	if dropped := b.inbox.put(&from.endpoint, datagrams...); dropped > 0 {
		b.tunnel.counters.Drop(tally.InboxFull, dropped)
	}
}

// admits reports whether WireGuard should see a datagram said to be from p.
func (p *tunnelPeer) admits(datagram []byte) bool {
	if !isTransport(datagram) {
		return p.shake.received(datagram)
	}
	if !p.shake.owns(datagram) {
		p.tunnel.counters.Drop(tally.NoKeys, 1)
		return false
	}
	p.shake.receivedTransport(datagram)
	return true
}

func (b *bind) receive(bufs [][]byte, sizes []int, from []conn.Endpoint) (int, error) {
	window := b.tunnel.device.inbound
	window.Wait()
	n, err := b.inbox.take(batch{bufs: bufs, sizes: sizes, from: from})
	packets, last := 0, 0
	for i, size := range sizes[:n] {
		if size == device.MessageKeepaliveSize {
			skipKeepalive(from[i], sizes[:i], from)
		} else if size > device.MessageKeepaliveSize && isTransport(bufs[i]) {
			packets, last = packets+weight(size), i
		}
	}
	if packets > 0 {
		window.Enter(packets, bufs[last][:sizes[last]])
	}
	return n, err
}

// skipKeepalive has WireGuard skip a keepalive that a later one of the same peer
// makes needless. They never come out, so the window cannot hold them back.
func skipKeepalive(peer conn.Endpoint, sizes []int, from []conn.Endpoint) {
	for i, size := range sizes {
		if size == device.MessageKeepaliveSize && from[i] == peer {
			sizes[i] = 0
		}
	}
}

// An endpoint is a peer as WireGuard addresses it, whatever the path.
type endpoint struct{ id identity.ID }

func (e *endpoint) ClearSrc()           {}
func (e *endpoint) SrcToString() string { return "" }
func (e *endpoint) SrcIP() netip.Addr   { return netip.Addr{} }
func (e *endpoint) DstToString() string { return e.id.String() }
func (e *endpoint) DstToBytes() []byte  { return e.id[:] }

// DstIP gives each peer its own share of WireGuard's handshake rate limit.
func (e *endpoint) DstIP() netip.Addr { return netip.AddrFrom16([16]byte(e.id[:])) }
