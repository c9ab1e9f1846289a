package rendezvous

import (
	"runtime"
	"time"

	"tunneld/internal/base/task"
	"tunneld/internal/session/roster"
	"tunneld/internal/wire/pb"
)

// A change goes to announceBatch members at a time. Sent to thousands at once, it
// would keep the server from their acknowledgements until QUIC had resent it to
// each, and from Hellos until nodes took it for dead.
const (
	announceBatch = 64
	announceGap   = 4 * time.Millisecond
)

// announce wakes the feeds of the session's outdated participants, until there are none.
func (s *Server) announce(session *session) {
	for s.wakeSome(session) && task.Sleep(s.bindings.ctx, announceGap) {
		runtime.Gosched() // behind the work that is waiting, so a slow server goes slower
	}
}

// wakeSome reports whether any participants are left.
func (s *Server) wakeSome(session *session) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	n := min(announceBatch, len(session.outdated))
	for _, pt := range session.outdated[:n] {
		pt.outdated = false
		pt.wake.Notify()
	}
	clear(session.outdated[:n])
	session.outdated = session.outdated[n:]
	session.announcing = len(session.outdated) > 0
	return session.announcing
}

// feed confirms the registration and keeps the node up to date, until the participant
// is dismissed, the stream ends or a newer feed takes over.
func (r *registration) feed(pt *participant, wake <-chan struct{}) error {
	var told *pb.SessionInfo
	var check deliveryCheck
	for {
		r.server.mu.RLock()
		e, diverged, ended := r.session.roster, r.session.fork, pt.ended
		_, cloned := r.binding.node.running()
		next := deliveryCheck{conn: r.binding.conn}
		admin, admins := pt.admin, r.adminsToTell(told)
		r.server.mu.RUnlock()
		if ended != nil {
			return ended
		}
		next.begin()
		oldHead, oldFork, oldInfo := r.sent, r.sentFork, told
		if err := r.tell(e); err != nil {
			return err
		}
		if admin {
			if err := r.tellFork(e, diverged); err != nil {
				return err
			}
		}
		if told == nil || told.Cloned != cloned {
			told = &pb.SessionInfo{Session: r.session.id[:], Cloned: cloned, Admins: admins, Level: uint32(roster.MaxLevel)}
			if r.holder {
				told.Head = encodeHead(e.Roster)
			}
			if err := r.send(&pb.RendezvousReply{Kind: &pb.RendezvousReply_SessionInfo{SessionInfo: told}}); err != nil {
				return err
			}
		}
		if !r.sent.Equal(oldHead) || r.sentFork != oldFork || told != oldInfo {
			check = next // otherwise nothing was sent, and the last news may still be lost
		}
		if more, err := r.await(wake, &check); !more {
			return err
		}
	}
}

// adminsToTell lists for a joiner the admins that may admit it. The caller holds Server.mu.
func (r *registration) adminsToTell(told *pb.SessionInfo) (ids [][]byte) {
	if r.holder || told != nil {
		return told.GetAdmins()
	}
	for _, admin := range r.session.onlineAdmins() {
		ids = append(ids, admin.binding.node.id[:])
	}
	return ids
}

// await reports whether there is more to tell. Meanwhile it follows up what was told
// with empty replies, which nodes ignore.
func (r *registration) await(wake <-chan struct{}, c *deliveryCheck) (more bool, err error) {
	for err == nil {
		select {
		case _, current := <-wake:
			return current, nil
		case <-r.Context().Done():
			return false, nil
		case <-c.due:
			if !c.settled() {
				c.begin()
				err = r.send(new(pb.RendezvousReply))
			}
		}
	}
	return false, err
}

// tell sends what the node lacks of e. A node without a roster gets its first
// from the host, never from here.
func (r *registration) tell(e *cachedRoster) error {
	if !r.holder || r.sent.Covers(e.Head()) {
		return nil
	}
	update := e.since(r.sent)
	r.sent = e.Head()
	return r.sendUpdate(e, update)
}

func (r *registration) tellFork(e *cachedRoster, f *fork) error {
	if f == nil || f == r.sentFork {
		return nil
	}
	r.sentFork = f
	return r.sendUpdate(e, f.update)
}

func (r *registration) sendUpdate(e *cachedRoster, update roster.Update) error {
	return r.sendRoster(&pb.RendezvousReply{Kind: &pb.RendezvousReply_Roster{Roster: parcelOf(e.Roster, update)}}, update)
}
