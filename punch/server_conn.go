package punch

import (
	"net"
	"net/netip"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"tunneld/internal/base/task"
	"tunneld/internal/machine/underlay"
	"tunneld/internal/wire"
)

// inboxSize is how many of a server's datagrams may wait to be read.
const inboxSize = 256

// serverAddr stands for the server, wherever it is.
var serverAddr = &net.UDPAddr{IP: net.IPv4(192, 0, 2, 1), Port: 1}

// An inbox is the reading half of a Server's [net.PacketConn].
type inbox struct {
	datagrams  chan []byte
	deadline   atomic.Pointer[time.Time]
	reset      task.Signal  // the deadline has changed
	unanswered atomic.Int64 // when we first wrote after the last datagram; 0 if we have not
}

func (in *inbox) init() {
	in.datagrams, in.reset = make(chan []byte, inboxSize), task.NewSignal()
	in.deadline.Store(new(time.Time))
}

func (in *inbox) deliver(datagram []byte) {
	if kind := wire.Type(datagram[0]); !kind.QUIC() && kind != wire.TypeNote || len(datagram) > safeSize {
		return
	}
	in.unanswered.Store(0)
	select {
	case in.datagrams <- slices.Clone(datagram):
	default:
	}
}

// ReadFrom returns the next note or QUIC datagram from the server. One goroutine
// reads at a time.
func (srv *Server) ReadFrom(b []byte) (int, net.Addr, error) {
	for {
		var expired <-chan time.Time
		if deadline := *srv.deadline.Load(); !deadline.IsZero() {
			expired = time.After(time.Until(deadline))
		}
		select {
		case datagram := <-srv.datagrams:
			return copy(b, datagram), serverAddr, nil
		case <-srv.reset:
		case <-expired:
			return 0, nil, os.ErrDeadlineExceeded
		case <-srv.ctx.Done():
			return 0, nil, net.ErrClosed
		}
	}
}

// WriteTo sends a datagram to the server, whatever the address. It reports no
// loss, because QUIC would give up on a machine that is only moving.
func (srv *Server) WriteTo(b []byte, _ net.Addr) (int, error) {
	s := srv.socket
	if conn, to := srv.boundLine(); conn != nil {
		_ = conn.Write(b, len(b), to)
	}
	// A request that has to be repeated may mean that the server has forgotten us.
	now := int64(s.now())
	if !srv.unanswered.CompareAndSwap(0, now) && instant(now-srv.unanswered.Load()) > nudgeGap {
		srv.unanswered.Store(now)
		s.do(func(*machine) {
			srv.state.repeating = true
			srv.state.nudge()
		})
	}
	return len(b), nil
}

// boundLine returns the socket or stream by which the server is reached, or nil.
func (srv *Server) boundLine() (underlay.Conn, netip.AddrPort) {
	s := srv.socket
	s.mu.RLock()
	to, ok := route{relay: srv.state}.firstHop()
	s.mu.RUnlock()
	if !ok {
		return nil, netip.AddrPort{}
	}
	return s.sockets.get(to.socket), to.addr
}

// flush keeps a goodbye from being dropped with the queue of a stream.
func (srv *Server) flush() {
	conn, _ := srv.boundLine()
	if queued, ok := conn.(interface{ Flush() }); ok {
		queued.Flush()
	}
}

// LocalAddr returns an address that is this Server's alone.
func (srv *Server) LocalAddr() net.Addr { return localAddr{srv} }

// SetDeadline is SetReadDeadline.
func (srv *Server) SetDeadline(t time.Time) error { return srv.SetReadDeadline(t) }

// SetReadDeadline bounds ReadFrom, even one that is under way.
func (srv *Server) SetReadDeadline(t time.Time) error {
	srv.deadline.Store(&t)
	srv.reset.Notify()
	return nil
}

// SetWriteDeadline does nothing: WriteTo does not wait.
func (srv *Server) SetWriteDeadline(time.Time) error { return nil }

type localAddr struct{ srv *Server }

func (localAddr) Network() string { return "punch" }

func (a localAddr) String() string {
	return a.srv.socket.config.Key.ID().Short() + " to " + a.srv.state.id.Short()
}
