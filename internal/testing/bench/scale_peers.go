//go:build linux

package main

import (
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"time"

	"golang.zx2c4.com/wireguard/tun"
	"golang.zx2c4.com/wireguard/tun/tuntest"

	"tunneld/identity"
	"tunneld/internal/node"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
	"tunneld/internal/testing/lab"
)

// startPeers runs a whole node inside this program for each key, and returns
// their virtual addresses. Each sends back every UDP datagram that reaches it.
func startPeers(t lab.T, host *lab.Host, r *roster.Roster, keys []identity.Key) (addrs []netip.Addr) {
	done := make(chan struct{})
	t.Cleanup(func() { close(done) })
	for _, key := range keys {
		state, err := store.Open(filepath.Join(host.Dir, key.ID().String()))
		must(t, err)
		t.Cleanup(func() { state.Close() })
		must(t, state.SaveMembership(key, r))
		device := tuntest.NewChannelTUN()
		n, err := node.Resume(node.Config{
			Network: hostNetwork{host: host, addr: host.Addr, traffic: new(traffic)}, Store: state, MTU: tuntest.DefaultMTU,
			OpenDevice: func([]netip.Prefix, int) (tun.Device, error) { return device.TUN(), nil },
		})
		must(t, err)
		t.Cleanup(func() { n.Close() })
		go mirror(device, done)
		self, _ := r.Member(key.ID())
		addrs = append(addrs, self.IPv4)
	}
	return addrs
}

// mirror swaps each packet's addresses and ports, which changes no checksum.
func mirror(device *tuntest.ChannelTUN, done <-chan struct{}) {
	for {
		select {
		case p := <-device.Inbound:
			select {
			case device.Outbound <- slices.Concat(p[:12], p[16:20], p[12:16], p[22:24], p[20:22], p[24:]):
			case <-done:
			}
		case <-done:
			return
		}
	}
}

// A poll sends each peer a datagram from one machine.
type poll struct {
	conn  *net.UDPConn
	peers []netip.Addr
}

// round takes a second, and reports whether every peer answered within it.
func (p poll) round() bool {
	const port, size = 7, 1000
	buffer, answered := make([]byte, size), make(map[netip.AddrPort]bool)
	_ = p.conn.SetReadDeadline(time.Now().Add(time.Second))
	go func() {
		for _, peer := range p.peers {
			_, _ = p.conn.WriteToUDPAddrPort(make([]byte, size), netip.AddrPortFrom(peer, port)) // a loss shows in the count
			time.Sleep(time.Millisecond)
		}
	}()
	for {
		_, from, err := p.conn.ReadFromUDPAddrPort(buffer)
		if err != nil {
			return len(answered) == len(p.peers)
		}
		answered[from] = true
	}
}
