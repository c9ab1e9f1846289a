//go:build linux

package main

import (
	"bufio"
	"crypto/ecdh"
	"fmt"
	"net"
	"net/netip"

	"tunneld/internal/testing/lab"
)

const (
	wireGuardPort   = 51820
	wireGuardSocket = "/var/run/wireguard/wg0.sock"
)

// A wireGuardEnd is a host that runs stock wireguard-go, at the version in go.mod.
type wireGuardEnd struct {
	*lab.Host
	daemon  *lab.Process
	key     *ecdh.PrivateKey
	inside  netip.Addr
	control net.Conn
}

func wireGuardTunnel(t lab.T, s setup, mtu int) tunnel {
	l, left, right := s.hosts(t)
	a := startWireGuard(t, left, "10.99.0.1", mtu)
	b := startWireGuard(t, right, "10.99.0.2", mtu)
	a.configure(t, b)
	b.configure(t, a)
	a.AwaitPing(b.inside)
	return tunnel{l, a.Host, b.Host, b.inside, mtu, []*lab.Process{a.daemon, b.daemon}}
}

func startWireGuard(t lab.T, h *lab.Host, inside string, mtu int) wireGuardEnd {
	key, err := ecdh.X25519().GenerateKey(nil)
	if err != nil {
		t.Fatalf("%v", err)
	}
	daemon := h.Command(lab.Build(t, "golang.zx2c4.com/wireguard"), "--foreground", "wg0").Start()
	control := daemon.AwaitSocket(wireGuardSocket)
	t.Cleanup(func() { control.Close() })
	h.IP("addr add %s/24 dev wg0\nlink set wg0 up mtu %d", inside, mtu)
	return wireGuardEnd{h, daemon, key, netip.MustParseAddr(inside), control}
}

func (e wireGuardEnd) configure(t lab.T, peer wireGuardEnd) {
	fmt.Fprintf(e.control, "set=1\nprivate_key=%x\nlisten_port=%d\npublic_key=%x\nendpoint=%s:%[2]d\nallowed_ip=%[5]s/32\n\n",
		e.key.Bytes(), wireGuardPort, peer.key.PublicKey().Bytes(), peer.Addr, peer.inside)
	if answer, err := bufio.NewReader(e.control).ReadString('\n'); answer != "errno=0\n" {
		t.Fatalf("configure wireguard-go on %s: %q, %v", e.Name, answer, err)
	}
}
