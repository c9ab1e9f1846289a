package websock

import (
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
)

// Connections at once, counted from when they are accepted.
const (
	maxConns          = 2048
	maxConnsPerSource = 256
)

// A listener hangs up on connections past the limits. Close ends the others too.
type listener struct {
	net.Listener

	mu       sync.Mutex
	conns    map[*countedConn]struct{} // nil once closed
	bySource map[netip.Prefix]int
}

type countedConn struct {
	net.Conn
	owner  *listener
	remote netip.AddrPort // the client, as far as it is known
}

func (c *countedConn) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(c.remote) }

func limit(inner net.Listener) *listener {
	return &listener{Listener: inner, conns: map[*countedConn]struct{}{}, bySource: map[netip.Prefix]int{}}
}

// sourceOf returns what one customer is given: an IPv4 address or an IPv6 /56.
func sourceOf(addr netip.Addr) netip.Prefix {
	return netip.PrefixFrom(addr, min(addr.BitLen(), 56)).Masked()
}

func (l *listener) accept() (*countedConn, error) {
	for {
		conn, err := l.Accept()
		if err != nil {
			return nil, err
		}
		if c := (&countedConn{conn, l, addrPort(conn.RemoteAddr())}); l.admit(c) {
			limitUnsent(conn)
			return c, nil
		}
		_ = conn.Close()
	}
}

func (l *listener) admit(c *countedConn) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.conns == nil || len(l.conns) >= maxConns || !l.charge(c.remote.Addr()) {
		return false
	}
	l.conns[c] = struct{}{}
	return true
}

// charge puts loopback under the overall limit alone, as a reverse proxy may be there.
func (l *listener) charge(addr netip.Addr) bool {
	if l.bySource[sourceOf(addr)] >= maxConnsPerSource && !addr.IsLoopback() {
		return false
	}
	l.bySource[sourceOf(addr)]++
	return true
}

func (l *listener) refund(addr netip.Addr) {
	source := sourceOf(addr)
	if l.bySource[source]--; l.bySource[source] == 0 {
		delete(l.bySource, source)
	}
}

// passTo makes a reverse proxy's connection its client's, if that one has room.
func (c *countedConn) passTo(client netip.Addr) bool {
	l := c.owner
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, counted := l.conns[c]; !counted || !l.charge(client) {
		return false
	}
	l.refund(c.remote.Addr())
	c.remote = netip.AddrPortFrom(client, c.remote.Port())
	return true
}

func (l *listener) Close() error {
	l.mu.Lock()
	open := slices.Collect(maps.Keys(l.conns))
	l.conns = nil
	l.mu.Unlock()
	for _, c := range open {
		_ = c.Close()
	}
	return l.Listener.Close()
}

func (c *countedConn) Close() error {
	l := c.owner
	l.mu.Lock()
	if _, counted := l.conns[c]; counted {
		delete(l.conns, c)
		l.refund(c.remote.Addr())
	}
	l.mu.Unlock()
	return c.Conn.Close()
}
