package rendezvous

import (
	"runtime"
	"time"

	"tunneld/internal/base/task"
	"tunneld/internal/session/roster"
	"tunneld/internal/wire/pb"
)

// A change goes out in batches of announceBatch datagrams. Sent to thousands at once, it
// would keep the server from their acknowledgements until it had been repeated to
// each, and from Hellos until nodes took the server for dead.
const (
	announceBatch = 64
	announceGap   = 4 * time.Millisecond
)

// announce tells the session's outdated participants, until there are none.
func (s *Server) announce(session *session) {
	for cost, began := 0, time.Now(); ; {
		feed, ok := s.nextOutdated(session)
		if !ok {
			return
		}
		if cost >= announceBatch {
			if !task.Sleep(s.bindings.ctx, announceGap-time.Since(began)) {
				return
			}
			runtime.Gosched() // behind the work that is waiting, so a slow server goes slower
			cost, began = 0, time.Now()
		}
		if feed == nil {
			cost++
		} else {
			cost += feed.push()
		}
	}
}

// nextOutdated wakes the next participant's stream, and returns its feed of notes.
// It may lack either.
func (s *Server) nextOutdated(session *session) (_ *noteFeed, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(session.outdated) == 0 {
		session.outdated, session.announcing = nil, false
		return nil, false
	}
	pt := session.outdated[0]
	session.outdated, pt.outdated = session.outdated[1:], false
	pt.wake.Notify()
	return pt.binding.notes.feed, true
}

// progress is what a node has been told.
type progress struct {
	head roster.Head // that it has once it has read everything
	fork *fork
	info *pb.SessionInfo
}

// feed reports on a stream until the participant is dismissed, the stream ends or
// a newer one takes over.
func (r *registration) feed(x exchange, pt *participant) error {
	wake := task.NewSignal()
	r.server.mu.Lock()
	if pt.wake != nil {
		close(pt.wake)
	}
	pt.wake = wake
	r.server.mu.Unlock()

	var check deliveryCheck
	for {
		before, next := r.progress, deliveryCheck{conn: x.conn}
		next.begin()
		if err := r.report(pt); err != nil {
			return err
		}
		if !r.head.Equal(before.head) || r.fork != before.fork || r.info != before.info {
			check = next // otherwise nothing was sent, and the last news may still be lost
		}
		if more, err := check.await(x, wake); !more {
			return err
		}
	}
}

// report confirms the registration and writes what is new since, or returns why the
// participant was dismissed.
func (r *registration) report(pt *participant) error {
	r.server.mu.RLock()
	e, diverged, ended := r.session.roster, r.session.fork, pt.ended
	_, cloned := r.binding.node.running()
	admin, admins := pt.admin, r.adminsToTell()
	r.server.mu.RUnlock()
	if ended != nil {
		return ended
	}
	if err := r.tell(e); err != nil {
		return err
	}
	if admin {
		if err := r.tellFork(e, diverged); err != nil {
			return err
		}
	}
	if r.info != nil && r.info.Cloned == cloned {
		return nil
	}
	r.info = &pb.SessionInfo{Session: r.session.id[:], Cloned: cloned, Admins: admins, Level: uint32(roster.MaxLevel)}
	if r.holder {
		r.info.Head = encodeHead(e.Roster)
	}
	return writeMessage(r.out, &pb.RendezvousReply{Kind: &pb.RendezvousReply_SessionInfo{SessionInfo: r.info}})
}

// adminsToTell lists for a joiner the admins that may admit it. The caller holds Server.mu.
func (r *registration) adminsToTell() (ids [][]byte) {
	if r.holder || r.info != nil {
		return r.info.GetAdmins()
	}
	for _, admin := range r.session.onlineAdmins() {
		ids = append(ids, admin.binding.node.id[:])
	}
	return ids
}

// tell sends what the node lacks of e. A node without a roster gets its first
// from an admin, never from here.
func (r *registration) tell(e *cachedRoster) error {
	if !r.holder || r.head.Covers(e.Head()) {
		return nil
	}
	update := e.since(r.head)
	r.head = e.Head()
	return r.sendUpdate(e, update)
}

func (r *registration) tellFork(e *cachedRoster, f *fork) error {
	if f == nil || f == r.fork {
		return nil
	}
	r.fork = f
	return r.sendUpdate(e, f.update)
}

func (r *registration) sendUpdate(e *cachedRoster, update roster.Update) error {
	return writeRoster(r.out, &pb.RendezvousReply{Kind: &pb.RendezvousReply_Roster{Roster: parcelOf(e.Roster, update)}}, update)
}
