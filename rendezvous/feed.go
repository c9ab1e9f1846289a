package rendezvous

import (
	"runtime"
	"time"

	"tunneld/internal/pb"
	"tunneld/internal/roster"
)

// A change goes to heraldBatch members at a time. Sent to thousands at once, it
// would keep the server from their acknowledgements until QUIC had resent it to
// each, and from Hellos until nodes took it for dead.
const (
	heraldBatch = 64
	heraldGap   = 4 * time.Millisecond
)

// herald wakes the feeds of the session's untold seats, until there are none.
func (s *Server) herald(session *session) {
	for s.wakeSome(session) && sleep(s.bindings.ctx, heraldGap, nil) {
		runtime.Gosched() // behind the work that is waiting, so a slow server goes slower
	}
}

// wakeSome reports whether any seats are left.
func (s *Server) wakeSome(session *session) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	n := min(heraldBatch, len(session.untold))
	for _, st := range session.untold[:n] {
		st.untold = false
		nudge(st.wake)
	}
	clear(session.untold[:n])
	session.untold = session.untold[n:]
	session.heralding = len(session.untold) > 0
	return session.heralding
}

// feed confirms the registration and keeps the node up to date, until the seat
// is vacated, the stream ends or a newer feed takes over.
func (r *registration) feed(st *seat, wake <-chan struct{}) error {
	var told *pb.SessionInfo
	for {
		r.server.mu.RLock()
		e, diverged, ended := r.session.edition, r.session.fork, st.ended
		_, cloned := r.binding.node.running()
		r.server.mu.RUnlock()
		if ended != nil {
			return ended
		}
		if err := r.tell(e); err != nil {
			return err
		}
		if st.host {
			if err := r.tellFork(e, diverged); err != nil {
				return err
			}
		}
		if told == nil || told.Cloned != cloned {
			told = &pb.SessionInfo{Session: r.session.id[:], Cloned: cloned}
			if r.holder {
				told.Head = encodeHead(e.Roster)
			}
			if err := r.send(&pb.RendezvousReply{Kind: &pb.RendezvousReply_SessionInfo{SessionInfo: told}}); err != nil {
				return err
			}
		}
		select {
		case _, current := <-wake:
			if !current {
				return nil
			}
		case <-r.Context().Done():
			return nil
		}
	}
}

// tell sends what the node lacks of e. A node without a roster gets its first
// from the host, never from here.
func (r *registration) tell(e *edition) error {
	if !r.holder || r.sent.Covers(e.Head()) {
		return nil
	}
	update := e.since(r.sent)
	r.sent = e.Head()
	return r.sendUpdate(e, update)
}

func (r *registration) tellFork(e *edition, f *fork) error {
	if f == nil || f == r.sentFork {
		return nil
	}
	r.sentFork = f
	return r.sendUpdate(e, f.update)
}

func (r *registration) sendUpdate(e *edition, update roster.Update) error {
	return r.sendRoster(&pb.RendezvousReply{Kind: &pb.RendezvousReply_Roster{Roster: parcelOf(e.Roster, update)}}, update)
}
