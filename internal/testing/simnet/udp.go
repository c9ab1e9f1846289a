package simnet

import (
	"net"
	"net/netip"
	"sync"
	"syscall"

	"tunneld/internal/machine/underlay"
)

// socketQueue is how many datagrams wait for a socket's reader.
const socketQueue = 4096

type socket struct {
	host     *Host
	port     uint16
	closed   bool
	readable sync.Cond
	queue    []*packet // from head on
	head     int
}

// Listen implements [underlay.Network].
func (h *Host) Listen(port uint16) (underlay.Conn, error) {
	h.net.mu.Lock()
	defer h.net.mu.Unlock()
	if port == 0 {
		port = freePort(h.net, h.sockets)
	}
	if h.sockets[port] != nil {
		return nil, &underlay.PortInUseError{Protocol: "UDP", Port: port}
	}
	s := &socket{host: h, port: port}
	s.readable.L = &h.net.mu
	h.sockets[port] = s
	return s, nil
}

// Sockets returns how many UDP sockets the host has open.
func (h *Host) Sockets() (count int) {
	h.net.locked(func() { count = len(h.sockets) })
	return count
}

func (s *socket) Port() uint16 { return s.port }

// Read joins waiting datagrams into a batch, as GRO does.
func (s *socket) Read(b []byte) (n, segment int, from netip.AddrPort, err error) {
	s.host.net.mu.Lock()
	defer s.host.net.mu.Unlock()
	for len(s.queue) == 0 && !s.closed {
		s.readable.Wait()
	}
	if s.closed {
		return 0, 0, from, net.ErrClosed
	}
	from = s.queue[s.head].from
	segment = s.take(b)
	n = segment
	for count := 1; count < underlay.MaxSegments && n == count*segment && len(s.queue) > 0; count++ {
		next := s.queue[s.head]
		size := len(next.payload)
		if next.from != from || size == 0 || size > segment || n+size > min(len(b), underlay.MaxBatch) {
			break
		}
		n += s.take(b[n:])
	}
	return n, segment, from, nil
}

// take moves the first waiting datagram into b.
func (s *socket) take(b []byte) int {
	p := s.queue[s.head]
	if s.head++; s.head == len(s.queue) || s.head == socketQueue {
		s.queue, s.head = append(s.queue[:0], s.queue[s.head:]...), 0
	}
	s.host.net.recycle(p)
	return copy(b, p.payload)
}

func (s *socket) Write(b []byte, segment int, to netip.AddrPort) error {
	return s.write(b, segment, defaultTTL, to)
}

func (s *socket) WriteTTL(b []byte, ttl int, to netip.AddrPort) error {
	return s.write(b, len(b), ttl, to)
}

func (s *socket) write(b []byte, segment, ttl int, to netip.AddrPort) error {
	h := s.host
	h.net.mu.Lock()
	defer h.net.mu.Unlock()
	from := netip.AddrPortFrom(h.source(to.Addr()), s.port)
	switch {
	case s.closed:
		return net.ErrClosed
	case !from.IsValid():
		return syscall.ENETUNREACH
	case len(b) > underlay.MaxBatch || len(b) > segment*underlay.MaxSegments || ttl < 1 || to.Port() == 0:
		return syscall.EINVAL
	}
	var err error
	for datagram := range underlay.Datagrams(b, segment) {
		if ipSize(len(datagram), to) > LinkMTU && !h.owns(to.Addr()) {
			err = syscall.EMSGSIZE
			continue
		}
		h.net.newPacket(route{sender: h, from: from, to: to, ttl: ttl}, datagram).send()
	}
	return err
}

func (s *socket) Close() error {
	s.host.net.mu.Lock()
	defer s.host.net.mu.Unlock()
	if s.closed {
		return net.ErrClosed
	}
	s.closed, s.queue = true, nil
	delete(s.host.sockets, s.port)
	s.readable.Broadcast()
	return nil
}
