package dns

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"

	wire "github.com/miekg/dns"
	"golang.org/x/net/netutil"
)

const (
	// Port is where resolvers ask.
	Port = 53
	// maxUDP is the largest reply that is not sent truncated over UDP.
	maxUDP   = 1232
	maxConns = 64
	maxBinds = 16
)

// An Answerer replies to a query, which it must not change. The caller owns the
// reply. An error reaches the asker as SERVFAIL.
type Answerer func(ctx context.Context, query *Msg) (*Msg, error)

// A Server at one address answers this machine, and nobody else. One at every
// address answers whoever the firewall lets through.
type Server struct {
	addr    netip.AddrPort
	cancel  context.CancelFunc
	servers []*wire.Server
	running sync.WaitGroup
}

// Listen serves UDP and TCP at addr, where port 0 picks one that is free for both.
// Beside another server that listens on every address, the kernel shares only
// UDP, and that is enough for members' names.
func Listen(addr netip.AddrPort, answer Answerer) (*Server, error) {
	packets, listener, err := bind(addr)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	s := &Server{addr: packets.LocalAddr().(*net.UDPAddr).AddrPort(), cancel: cancel}
	handler := wire.HandlerFunc(func(w wire.ResponseWriter, query *Msg) { s.serve(ctx, w, query, answer) })
	s.start(&wire.Server{PacketConn: packets, Handler: handler, UDPSize: maxUDP})
	if listener != nil {
		s.start(&wire.Server{Listener: netutil.LimitListener(listener, maxConns), Handler: handler})
	}
	return s, nil
}

func bind(addr netip.AddrPort) (packets net.PacketConn, listener net.Listener, err error) {
	var config net.ListenConfig
	if addr.Port() != 0 { // any user could share a port that the kernel picks
		config.Control = sharePort
	}
	for range maxBinds {
		if packets, err = config.ListenPacket(context.Background(), "udp", addr.String()); err != nil {
			break
		}
		if listener, err = net.Listen("tcp", packets.LocalAddr().String()); err == nil || addr.Port() != 0 {
			return packets, listener, nil
		}
		packets.Close()
	}
	return nil, nil, err
}

// start returns once the server can be shut down.
func (s *Server) start(server *wire.Server) {
	ready := make(chan struct{})
	server.NotifyStartedFunc = sync.OnceFunc(func() { close(ready) })
	s.running.Go(func() {
		defer server.NotifyStartedFunc()
		_ = server.ActivateAndServe() // ends with Close
	})
	<-ready
	s.servers = append(s.servers, server)
}

// Addr returns where the server listens.
func (s *Server) Addr() netip.AddrPort { return s.addr }

// Close frees the address, and ends the queries under way.
func (s *Server) Close() (err error) {
	s.cancel()
	for _, server := range s.servers {
		err = errors.Join(err, server.Shutdown())
	}
	s.running.Wait()
	return err
}

func (s *Server) serve(ctx context.Context, w wire.ResponseWriter, query *Msg, answer Answerer) {
	from, _ := netip.ParseAddrPort(w.RemoteAddr().String())
	if at := s.addr.Addr(); !at.IsUnspecified() && !from.Addr().IsLoopback() && from.Addr() != at {
		w.Close()
		return
	}
	reply := Respond(context.WithValue(ctx, askerKey{}, from.Addr().Unmap()), query, answer)
	if w.RemoteAddr().Network() == "udp" {
		size := wire.MinMsgSize
		if opt := query.IsEdns0(); opt != nil {
			size = min(int(opt.UDPSize()), maxUDP)
		}
		reply.Truncate(size)
	}
	_ = w.WriteMsg(reply) // the asker has left
}

type askerKey struct{}

// Asker returns the source of the query that a [Server] has given ctx for.
func Asker(ctx context.Context) netip.Addr {
	addr, _ := ctx.Value(askerKey{}).(netip.Addr)
	return addr
}

// Refuse returns the reply to a query that is not ours to answer.
func Refuse(query *Msg) *Msg { return new(Msg).SetRcode(query, wire.RcodeRefused) }

// Respond vets a query from outside, and always has a reply to it.
func Respond(ctx context.Context, query *Msg, answer Answerer) *Msg {
	opt := query.IsEdns0()
	reply := new(Msg).SetRcode(query, wire.RcodeServerFailure)
	switch {
	case query.Opcode != wire.OpcodeQuery:
		reply.Rcode = wire.RcodeNotImplemented
	case query.Response || len(query.Question) != 1:
		reply.Rcode = wire.RcodeFormatError
	case opt != nil && opt.Version() != 0:
		reply.Rcode = wire.RcodeBadVers
	default:
		if answered, err := answer(ctx, query); err == nil {
			reply = answered
		}
	}
	if opt != nil && reply.IsEdns0() == nil {
		reply.SetEdns0(maxUDP, opt.Do())
	}
	reply.Compress = true
	return reply
}
