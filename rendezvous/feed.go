package rendezvous

import (
	"tunneld/internal/pb"
	"tunneld/internal/roster"
)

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
