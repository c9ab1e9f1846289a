package userspace

import (
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"syscall"

	"tunneld/internal/base/splice"
)

const (
	// maxBacklog is how many connections may wait for one listener's Accept.
	maxBacklog = 1024
	// Port 0 picks one of the dynamic ports (RFC 6335).
	firstDynamicPort, dynamicPorts = 49152, 16384
)

var errBacklog = errors.New("too many connections wait to be accepted")

// A Family is one version of IP, or both.
type Family uint8

// The families.
const (
	IPv4 Family = 1 << iota
	IPv6
	Both = IPv4 | IPv6
)

// FamilyOf returns the family of an address.
func FamilyOf(addr netip.Addr) Family {
	if addr.Is4() {
		return IPv4
	}
	return IPv6
}

// A listener has a family and no address, so it outlives a device.
type listener struct {
	stack   *Stack
	family  Family
	port    uint16
	backlog chan net.Conn // sent to and closed under stack.mu
}

// Listen takes the TCP connections to a port, for this process.
func (s *Stack) Listen(family Family, port uint16) (net.Listener, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if port == 0 {
		port = s.freePort()
	}
	if port == 0 || s.listening(family, port) != nil {
		return nil, syscall.EADDRINUSE
	}
	if s.listeners == nil {
		s.listeners = map[socket]*listener{}
	}
	l := &listener{s, family, port, make(chan net.Conn, maxBacklog)}
	s.listeners[socket{family, port}] = l
	return l, nil
}

// A socket is what a listener occupies.
type socket struct {
	family Family
	port   uint16
}

// listening returns a listener on port that overlaps family. The caller holds s.mu.
func (s *Stack) listening(family Family, port uint16) *listener {
	for _, f := range []Family{Both, IPv4, IPv6} {
		if l := s.listeners[socket{f, port}]; l != nil && f&family != 0 {
			return l
		}
	}
	return nil
}

// freePort returns 0 if there is none. The caller holds s.mu.
func (s *Stack) freePort() uint16 {
	start := rand.N(dynamicPorts)
	for i := range dynamicPorts {
		if port := uint16(firstDynamicPort + (start+i)%dynamicPorts); s.listening(Both, port) == nil {
			return port
		}
	}
	return 0
}

// Listener returns the way into the listener at one of the stack's addresses, or nil
// if there is none. Unless deliver fails, the listener owns the connection.
func (s *Stack) Listener(at netip.AddrPort) (deliver func(net.Conn) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if l := s.listening(FamilyOf(at.Addr()), at.Port()); l != nil {
		return l.deliver
	}
	return nil
}

// open reports whether Close is yet to come. The caller holds stack.mu.
func (l *listener) open() bool { return l.stack.listeners[socket{l.family, l.port}] == l }

func (l *listener) deliver(conn net.Conn) error {
	l.stack.mu.Lock()
	defer l.stack.mu.Unlock()
	if !l.open() {
		return syscall.ECONNREFUSED
	}
	select {
	case l.backlog <- conn:
		return nil
	default:
		return errBacklog
	}
}

func (l *listener) Accept() (net.Conn, error) {
	if conn, ok := <-l.backlog; ok {
		return conn, nil
	}
	return nil, &net.OpError{Op: "accept", Net: "tcp", Addr: l.Addr(), Err: net.ErrClosed}
}

// Close resets the connections that were not accepted.
func (l *listener) Close() error {
	l.stack.mu.Lock()
	open := l.open()
	if open {
		delete(l.stack.listeners, socket{l.family, l.port})
		close(l.backlog)
	}
	l.stack.mu.Unlock()
	if !open {
		return &net.OpError{Op: "close", Net: "tcp", Addr: l.Addr(), Err: net.ErrClosed}
	}
	for conn := range l.backlog {
		splice.Abort(conn, syscall.ECONNRESET)
	}
	return nil
}

// Addr returns an address that peers can dial.
func (l *listener) Addr() net.Addr {
	return net.TCPAddrFromAddrPort(netip.AddrPortFrom(l.stack.device.Load().addr(l.family), l.port))
}
