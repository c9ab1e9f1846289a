package rendezvous

import (
	"bytes"
	"context"
	"encoding/binary"
	"net"
	"time"

	"tunneld/internal/base/tally"
)

const (
	maxQUICPacket  = 1500
	queuedPackets  = 2048 // at a server
	queuedAtClient = 256
)

// A quicSocket is the socket of either end's QUIC. Its addresses stand for bindings,
// so QUIC never sees a node move, and its writes never fail, since any error would
// end a connection. It has no deadlines: close it before its transport.
type quicSocket struct {
	noBuffers
	send   func(number uint64, packet []byte)
	queue  chan inbound
	closed <-chan struct{}
	close  context.CancelFunc
}

type inbound struct {
	number uint64
	packet []byte
}

func newQUICSocket(send func(number uint64, packet []byte), queue int) *quicSocket {
	ctx, cancel := context.WithCancel(context.Background())
	return &quicSocket{send: send, queue: make(chan inbound, queue), closed: ctx.Done(), close: cancel}
}

func virtualAddr(number uint64) net.Addr {
	ip := make(net.IP, net.IPv6len)
	ip[0] = 0xfd
	binary.BigEndian.PutUint64(ip[8:], number)
	return &net.UDPAddr{IP: ip, Port: DefaultPort}
}

func numberOf(addr net.Addr) uint64 { return binary.BigEndian.Uint64(addr.(*net.UDPAddr).IP[8:]) }

// deliver reports whether there was room for packet, which it borrows.
func (w *quicSocket) deliver(number uint64, packet []byte) bool {
	select {
	case w.queue <- inbound{number, bytes.Clone(packet)}:
		return true
	default:
		return false
	}
}

func (w *quicSocket) ReadFrom(b []byte) (int, net.Addr, error) {
	select {
	case in := <-w.queue:
		return copy(b, in.packet), virtualAddr(in.number), nil
	case <-w.closed:
		return 0, nil, net.ErrClosed
	}
}

func (w *quicSocket) WriteTo(b []byte, to net.Addr) (int, error) {
	w.send(numberOf(to), b)
	return len(b), nil
}

func (w *quicSocket) Close() error {
	w.close()
	return nil
}

func (*quicSocket) LocalAddr() net.Addr              { return virtualAddr(0) }
func (*quicSocket) SetDeadline(time.Time) error      { return nil }
func (*quicSocket) SetReadDeadline(time.Time) error  { return nil }
func (*quicSocket) SetWriteDeadline(time.Time) error { return nil }

// deliverQUIC drops the packet if its sender is not bound or QUIC is behind.
func (s *Server) deliverQUIC(packet []byte, from route) {
	s.mu.RLock()
	b := s.bindings.at(from)
	s.mu.RUnlock()
	if b == nil {
		s.counters.Drop(tally.UnboundSender, 1)
		return
	}
	if len(packet) > maxQUICPacket {
		s.counters.Drop(tally.BadFrame, 1)
		return
	}
	if !s.packets.deliver(b.number, packet) {
		s.counters.Drop(tally.QueueFull, 1)
	}
}

func (s *Server) sendTo(number uint64, packet []byte) {
	var way route
	s.mu.RLock()
	if b := s.bindings.byNumber[number]; b != nil {
		way = b.route
	}
	s.mu.RUnlock()
	if way.via != nil {
		way.send(packet)
	}
}
