package rendezvous

import (
	"context"
	"errors"
	"io"
	"math"
	"net"
	"time"

	"github.com/quic-go/quic-go"

	"tunneld/identity"
	"tunneld/internal/wire"
	"tunneld/internal/wire/pb"
)

const entriesPerRequest = 100

// presenceCost is how many requests a presence list counts as.
func presenceCost(entries int) int { return min(entries/entriesPerRequest, requestPace.burst) }

// bindingAt returns the binding behind a virtual address, or nil. A node that
// is seen trying to register keeps its binding, however busy the server is.
func (s *Server) bindingAt(addr net.Addr) *binding {
	s.mu.Lock()
	defer s.mu.Unlock()
	b := s.bindings.byNumber[numberOf(addr)]
	if b != nil {
		b.extend(registerGrace)
	}
	return b
}

// allowHandshake refuses a connection before it costs any cryptography.
func (s *Server) allowHandshake(ctx context.Context, client *quic.ClientInfo) (context.Context, error) {
	b := s.bindingAt(client.RemoteAddr)
	if b == nil || !b.redials.Allow() || !s.handshakes.Allow() {
		return nil, errBusy
	}
	if noted := b.notes.serial.Load() > 0; !noted && s.agreements.Tokens() > -float64(agreementPace.burst) {
		s.agreements.ReserveN(time.Now(), handshakeCost)
	}
	return ctx, nil
}

func (s *Server) accept(ctx context.Context, listener *quic.Listener) {
	for {
		conn, err := listener.Accept(ctx)
		if err != nil {
			return
		}
		s.serving.Go(func() { s.attend(ctx, conn) })
	}
}

// attend serves a connection until it ends, its binding does, or the binding
// has a newer one.
func (s *Server) attend(server context.Context, conn *quic.Conn) {
	defer func() { _ = conn.CloseWithError(closeCode(server), "") }()
	b := s.bindingAt(conn.RemoteAddr())
	if id, err := identity.FromTLS(conn.ConnectionState().TLS); err != nil || b == nil || id != b.node.id {
		return
	}
	ctx, hangUp := context.WithCancel(b.ctx)
	defer hangUp()
	s.mu.Lock()
	if b.hangUp != nil {
		b.hangUp()
	}
	b.hangUp = hangUp
	s.mu.Unlock()

	for {
		stream, err := conn.AcceptStream(ctx)
		if saidGoodbye(err) {
			s.mu.Lock()
			if ctx.Err() == nil {
				s.bindings.end(b)
			}
			s.mu.Unlock()
		}
		if err != nil {
			return
		}
		if b.requests.Wait(ctx) != nil {
			return
		}
		s.serving.Go(func() { s.serve(ctx, b, exchange{stream, conn}) })
	}
}

func (s *Server) serve(ctx context.Context, b *binding, x exchange) {
	defer x.CancelRead(0)
	defer x.Close()
	_ = s.refuse(b, x, s.dispatch(ctx, b, x)) // fails only if nobody is listening
}

// refuse writes the refusal in why, if there is one.
func (s *Server) refuse(b *binding, w io.Writer, why error) error {
	refusal, ok := errors.AsType[Refusal](why)
	if !ok {
		return nil
	}
	s.log.Debug("rendezvous refused a request", "node", b.node.id.Short(), "code", pb.RendezvousRefusal_Code(refusal))
	return writeMessage(w, refusal.reply())
}

func (s *Server) dispatch(ctx context.Context, b *binding, x exchange) error {
	request := new(pb.RendezvousRequest)
	_ = x.SetReadDeadline(time.Now().Add(requestTimeout))
	if readMessage(x, request, maxRequest) != nil {
		return errBadRequest
	}
	if registrationOf(request) != nil {
		return s.registerByStream(ctx, b, x, request)
	}
	return s.answer(b, request, x, math.MaxInt)
}

// answer serves a request that has one reply.
func (s *Server) answer(b *binding, request *pb.RendezvousRequest, w io.Writer, maxEntries int) error {
	switch kind := request.Kind.(type) {
	case *pb.RendezvousRequest_Locate:
		location, err := s.locate(b, kind.Locate)
		if err != nil {
			return err
		}
		return writeMessage(w, &pb.RendezvousReply{Kind: &pb.RendezvousReply_Location{Location: location}})
	case *pb.RendezvousRequest_Presence:
		list, err := s.presence(b, maxEntries)
		if err != nil {
			return err
		}
		b.requests.ReserveN(time.Now(), presenceCost(len(list.Entries)))
		return writeMessage(w, &pb.RendezvousReply{Kind: &pb.RendezvousReply_Presence{Presence: list}})
	}
	return errBadRequest
}

func (s *Server) locate(b *binding, request *pb.LocateRequest) (*pb.NodeLocation, error) {
	id, err := identity.IDFromBytes(request.GetNode())
	if err != nil {
		return nil, errBadRequest
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	if !b.participant.member() {
		return nil, errNotMember
	}
	peer := b.participant.session.participants[wire.TagOf(id)]
	if !peer.member() || peer.binding.node.id != id || !b.participant.mayReach(peer) {
		return nil, errPeerOffline
	}
	return &pb.NodeLocation{Observed: peer.binding.route.observed(), Private: encodeAddrs(peer.private)}, nil
}

func (s *Server) presence(b *binding, maxEntries int) (*pb.PresenceList, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if !b.participant.member() {
		return nil, errNotMember
	}
	session, now := b.participant.session, time.Now()
	entries := len(session.participants) + len(session.departed)
	if entries > maxEntries {
		return nil, errTooLarge
	}
	list := &pb.PresenceList{Entries: make([]*pb.PresenceList_Entry, 0, entries)}
	add := func(id []byte, heard time.Time, online, cloned bool) {
		silent := uint64(now.Sub(heard) / time.Second)
		list.Entries = append(list.Entries, &pb.PresenceList_Entry{Node: id, Online: online, SilentSeconds: silent, Cloned: cloned})
	}
	for _, pt := range session.participants {
		if pt.member() {
			_, cloned := pt.binding.node.running()
			add(pt.binding.node.id[:], pt.binding.heard, true, cloned)
		}
	}
	for id, heard := range session.departed {
		add(id[:], heard, false, false)
	}
	return list, nil
}
