package rendezvous

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"strconv"
	"sync"

	"tunneld/internal/base/tally"
	"tunneld/internal/base/task"
	"tunneld/internal/machine/websock"
)

func (s *Server) openStreams(config ServerConfig) (err error) {
	address := cmp.Or(config.ListenTCP, fmt.Sprintf(":%d", config.Port))
	if s.streams, err = websock.Listen(config.Network, address); err != nil {
		return fmt.Errorf("%w, or name another address with --listen-tcp", err)
	}
	return nil
}

// TCPPort returns the port at which nodes that have no UDP reach the server.
func (s *Server) TCPPort() uint16 { return s.streams.Port() }

// streamAddress returns the TCP address that goes with a UDP one. Where the two
// ports have one number, whatever forwards the one is taken to forward the other.
func (s *Server) streamAddress(udp string) string {
	host, _, err := net.SplitHostPort(udp)
	if err != nil || s.TCPPort() == s.Port() {
		return udp
	}
	return net.JoinHostPort(host, strconv.Itoa(int(s.TCPPort())))
}

// serveStream reads a stream as it would a UDP port, for as long as a binding uses it.
func (s *Server) serveStream(ctx context.Context, stream *websock.Conn) {
	stream.CountDrops(&s.counters.Drops[tally.QueueFull])
	var watching sync.WaitGroup
	defer watching.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	watching.Go(func() {
		defer stream.Close()
		for task.Sleep(ctx, registerGrace) {
			if !s.isBound(route{stream, stream.Remote()}) {
				return
			}
		}
	})
	s.read(stream, stream)
}

func (s *Server) isBound(way route) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.bindings.byRoute[way] != nil
}

func (r route) isStream() bool {
	_, ok := r.via.(*websock.Conn)
	return ok
}

// observed encodes the address at which peers might reach the node. A stream has
// none: its address is not a UDP port's, and may be a proxy's.
func (r route) observed() []byte {
	if r.isStream() {
		return nil
	}
	return encodeAddr(r.addr)
}
