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
	source netip.Prefix
}

func limit(inner net.Listener) *listener {
	return &listener{Listener: inner, conns: map[*countedConn]struct{}{}, bySource: map[netip.Prefix]int{}}
}

// sourceOf returns what one customer is given: an IPv4 address or an IPv6 /56.
func sourceOf(addr netip.Addr) netip.Prefix {
	return netip.PrefixFrom(addr, min(addr.BitLen(), 56)).Masked()
}

func (l *listener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if c := (&countedConn{conn, l, sourceOf(addrPort(conn.RemoteAddr()).Addr())}); l.admit(c) {
			limitUnsent(conn)
			return c, nil
		}
		_ = conn.Close()
	}
}

// admit puts loopback under the overall limit alone, as a reverse proxy may be there.
func (l *listener) admit(c *countedConn) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	crowded := l.bySource[c.source] >= maxConnsPerSource && !addrPort(c.RemoteAddr()).Addr().IsLoopback()
	if l.conns == nil || len(l.conns) >= maxConns || crowded {
		return false
	}
	l.conns[c] = struct{}{}
	l.bySource[c.source]++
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
		if l.bySource[c.source]--; l.bySource[c.source] == 0 {
			delete(l.bySource, c.source)
		}
	}
	l.mu.Unlock()
	return c.Conn.Close()
}
