package simnet

import (
	"context"
	"net"
	"net/netip"
	"strconv"
	"sync"
	"syscall"
	"time"

	"tunneld/internal/base/task"
	"tunneld/internal/machine/underlay"
)

// An unanswered SYN is sent again each synInterval, for dialTimeout.
const (
	synInterval = time.Second
	dialTimeout = 2 * time.Minute
)

type listener struct {
	host    *Host
	addr    netip.AddrPort
	closed  bool
	ready   sync.Cond
	backlog []*stream
}

// lookup resolves a host:port. An empty host is the unspecified address.
func (h *Host) lookup(ctx context.Context, address string) ([]netip.Addr, uint16, error) {
	name, service, err := net.SplitHostPort(address)
	if err != nil {
		return nil, 0, err
	}
	port, err := strconv.ParseUint(service, 10, 16)
	if err != nil {
		return nil, 0, &net.AddrError{Err: "invalid port", Addr: address}
	}
	if name == "" {
		name = "::"
	}
	addrs, err := h.Resolve(ctx, name)
	return addrs, uint16(port), err
}

// ListenTCP implements [underlay.Network].
func (h *Host) ListenTCP(address string) (net.Listener, error) {
	addrs, port, err := h.lookup(context.Background(), address)
	if err != nil {
		return nil, err
	}
	h.net.mu.Lock()
	defer h.net.mu.Unlock()
	if port == 0 {
		port = freePort(h.net, h.listeners)
	}
	if h.listeners[port] != nil {
		return nil, &underlay.PortInUseError{Protocol: "TCP", Port: port}
	}
	if !addrs[0].IsUnspecified() && !h.owns(addrs[0]) {
		return nil, &net.OpError{Op: "listen", Net: "tcp", Err: syscall.EADDRNOTAVAIL}
	}
	l := &listener{host: h, addr: netip.AddrPortFrom(addrs[0], port)}
	l.ready.L = &h.net.mu
	h.listeners[port] = l
	return l, nil
}

func (l *listener) Addr() net.Addr { return net.TCPAddrFromAddrPort(l.addr) }

func (l *listener) Accept() (net.Conn, error) {
	l.host.net.mu.Lock()
	defer l.host.net.mu.Unlock()
	for len(l.backlog) == 0 && !l.closed {
		l.ready.Wait()
	}
	if l.closed {
		return nil, net.ErrClosed
	}
	s := l.backlog[0]
	l.backlog = l.backlog[1:]
	return s, nil
}

func (l *listener) Close() error {
	l.host.net.mu.Lock()
	defer l.host.net.mu.Unlock()
	if l.closed {
		return net.ErrClosed
	}
	l.closed = true
	delete(l.host.listeners, l.addr.Port())
	for _, s := range l.backlog {
		s.close()
	}
	l.ready.Broadcast()
	return nil
}

// DialTCP implements [underlay.Network]. TCP obeys latency, cuts and firewalls,
// but suffers no loss and takes no entries in routers.
func (h *Host) DialTCP(ctx context.Context, address string) (net.Conn, error) {
	addrs, port, err := h.lookup(ctx, address)
	for _, addr := range addrs {
		var s *stream
		if s, err = h.dial(ctx, netip.AddrPortFrom(addr, port)); err == nil {
			return s, nil
		}
	}
	return nil, &net.OpError{Op: "dial", Net: "tcp", Err: err}
}

func (h *Host) dial(ctx context.Context, to netip.AddrPort) (*stream, error) {
	for range dialTimeout / synInterval {
		client, server, err := h.syn(to)
		if err != nil {
			return nil, err
		}
		if client == nil {
			if !task.Sleep(ctx, synInterval) {
				return nil, ctx.Err()
			}
			continue
		}
		if !task.Sleep(ctx, 2*client.out.latency) {
			return nil, ctx.Err()
		}
		return client, server.out.from.accept(server)
	}
	return nil, syscall.ETIMEDOUT
}

// syn returns both ends of a connection, or nil if no host would answer.
func (h *Host) syn(to netip.AddrPort) (client, server *stream, err error) {
	h.net.mu.Lock()
	defer h.net.mu.Unlock()
	from := netip.AddrPortFrom(h.source(to.Addr()), freePort(h.net, h.listeners))
	if !from.IsValid() {
		return nil, nil, syscall.ENETUNREACH
	}
	p := route{sender: h, from: from, to: to, ttl: defaultTTL, tcp: true, receiver: h}
	var latency time.Duration
	if !h.owns(to.Addr()) {
		if p.climb() != Delivered || p.descend() != Delivered || h.net.isCut(&h.node, &p.receiver.node) {
			return nil, nil, nil
		}
		latency = p.delay() + p.receiver.latency
	}
	up, down := newPipes(h, p.receiver, latency)
	return &stream{in: down, out: up, local: from, remote: to},
		&stream{in: up, out: down, local: p.to, remote: p.from}, nil
}

// accept hands the server's end of a connection to its listener.
func (h *Host) accept(s *stream) error {
	h.net.mu.Lock()
	defer h.net.mu.Unlock()
	l := h.listeners[s.local.Port()]
	if l == nil || !l.addr.Addr().IsUnspecified() && l.addr != s.local {
		return syscall.ECONNREFUSED
	}
	l.backlog = append(l.backlog, s)
	l.ready.Signal()
	return nil
}
