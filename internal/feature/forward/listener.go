package forward

import (
	"context"
	"fmt"
	"net"
	"net/netip"

	"tunneld/internal/feature/stream"
	"tunneld/internal/wire/pb"
	"tunneld/mux"
)

func (f *Service) listener(at netip.AddrPort) (deliver func(net.Conn) error) {
	if f.Listener == nil {
		return nil
	}
	return f.Listener(at)
}

// handOver gives a listener the stream itself, so that it sees who is calling.
// It returns once the listener's program has closed it.
func (f *Service) handOver(s *mux.Stream, at netip.AddrPort, deliver func(net.Conn) error) {
	if stream.SendGreeting(s, new(pb.StreamGrant)) != nil {
		return
	}
	ctx, release := context.WithCancel(f.Tasks.Context())
	defer release()
	if err := deliver(accepted{f.Conn(s, s, 0), at, release}); err != nil {
		s.Abort(stream.CodeRefused, fmt.Sprintf("refused by the peer: %v", err))
		return
	}
	<-ctx.Done()
	s.Abort(mux.CodeFailed, "its tunnel went down") // unless it was closed
}

// An accepted is a forward as a listener has it.
type accepted struct {
	*stream.Conn
	local   netip.AddrPort
	release func()
}

func (c accepted) LocalAddr() net.Addr { return net.TCPAddrFromAddrPort(c.local) }

func (c accepted) Close() error {
	defer c.release()
	return c.Conn.Close()
}
