package rendezvous

import (
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"tunneld/identity"
	"tunneld/internal/base/task"
	"tunneld/internal/session/roster"
	"tunneld/internal/wire"
)

// A session is a roster and the nodes that are registered under it. The fields
// from roster on are under Server.mu.
type session struct {
	id      identity.Session
	turn    chan struct{} // held by the node whose upload the others wait for
	merging sync.Mutex    // held from reading roster to replacing it

	roster *cachedRoster // nil until a node has filled it
	// removals are the last rosters that removed someone, earliest first. A
	// removed node is told from the earliest that will do.
	removals     []*cachedRoster
	former       map[roster.Level]*cachedRoster // the last of each level that the session has left
	fork         *fork                          // or nil
	participants map[wire.Tag]*participant
	outdated     []*participant // in the order in which announce will wake them
	announcing   bool
	announce     func() // starts the loop that empties outdated
	refill       refill
	visitors     int
	departed     map[identity.ID]time.Time // when each absent member was last heard
	used         time.Time
}

// A fork is a member's roster that has diverged from the server's. It is kept
// for the admins, which alone can merge the two.
type fork struct {
	head   roster.Head
	update roster.Update
}

// A participant is a binding that has registered in a session. It needs no connection,
// and relaying goes on while a node registers again. It is under Server.mu.
type participant struct {
	session  *session
	binding  *binding
	admin    bool
	level    roster.Level // the highest that it reads
	visit    *visit       // nil for a member
	private  []netip.AddrPort
	wake     task.Signal // of a stream's feed, if any; closed when a newer one takes over
	outdated bool
	ended    error // why the participant was dismissed
}

// A visit is the stay of a node that has a pass and is not a member yet.
type visit struct {
	invite identity.ID
	bytes  *rate.Limiter
}

func (pt *participant) member() bool { return pt != nil && pt.visit == nil }

func (pt *participant) dismiss(why error) {
	s, b := pt.session, pt.binding
	delete(s.participants, wire.TagOf(b.node.id))
	if !pt.member() {
		s.visitors--
	} else if s.roster.has(b.node.id) {
		s.departed[b.node.id] = b.heard
	}
	s.used = time.Now()
	b.participant, pt.ended = nil, why
	b.extend(registerGrace)
	pt.notify()
}

// notify has the participant told whatever is new.
func (pt *participant) notify() {
	pt.wake.Notify()
	if pt.binding.notes.feed != nil {
		pt.session.outdate(pt)
	}
}

// outdate queues pt for announce.
func (s *session) outdate(pt *participant) {
	if !pt.outdated {
		pt.outdated, s.outdated = true, append(s.outdated, pt)
	}
	if !s.announcing {
		s.announcing = true
		s.announce()
	}
}

// participantFor returns b's participant, making one if need be.
func (s *session) participantFor(b *binding, v *visit) *participant {
	if b.participant != nil && b.participant.session == s {
		return b.participant
	}
	if b.participant != nil {
		b.participant.dismiss(errBadRequest)
	}
	id := b.node.id
	if rival := s.participants[wire.TagOf(id)]; rival != nil {
		rival.dismiss(errCloned)
	}
	if v != nil {
		s.visitors++
		b.extend(visitLife)
	}
	b.participant = &participant{session: s, binding: b, visit: v, admin: s.roster.Role(id) != roster.RoleNone}
	s.participants[wire.TagOf(id)] = b.participant
	delete(s.departed, id)
	return b.participant
}

// onlineAdmins returns those that are registered.
func (s *session) onlineAdmins() (admins []*participant) {
	for _, admin := range s.roster.Admins() {
		if pt := s.participants[wire.TagOf(admin.ID)]; pt.member() {
			admins = append(admins, pt)
		}
	}
	return admins
}

// mayVisit reports whether the holder of a pass has anyone to talk to: any admin, or
// for an admin's own pass, that one.
func (s *session) mayVisit(passKey identity.ID) bool {
	return slices.ContainsFunc(s.onlineAdmins(), func(pt *participant) bool {
		return s.roster.Role(passKey) == roster.RoleNone || pt.binding.node.id == passKey
	})
}

func (s *session) roomToVisit(invite identity.ID) bool {
	if s.visitors < maxInviteVisitors {
		return true
	}
	same := 0
	for _, pt := range s.participants {
		if !pt.member() && pt.visit.invite == invite {
			same++
		}
	}
	return same < maxInviteVisitors && s.visitors < maxVisitors
}

// adopt makes e the session's roster, and applies it to every participant.
func (s *session) adopt(e *cachedRoster, removes bool) {
	if s.roster != nil && s.roster.Level() < e.Level() {
		s.former[s.roster.Level()] = s.roster
	}
	s.roster = e
	if s.fork != nil && e.Head().Covers(s.fork.head) {
		s.fork = nil
	}
	if removes {
		s.removals = append(s.removals, e)
		s.removals = slices.Delete(s.removals, 0, max(0, len(s.removals)-maxRemovals))
		for id := range s.departed {
			if !e.has(id) {
				delete(s.departed, id)
			}
		}
	}
	admins := make(map[identity.ID]bool)
	for _, admin := range e.Admins() {
		admins[admin.ID] = true
	}
	for _, pt := range s.participants {
		id := pt.binding.node.id
		pt.admin = admins[id]
		switch admitted := e.has(id); {
		case admitted && pt.level < e.Level():
			pt.dismiss(errTooOld)
		case admitted && !pt.member():
			pt.visit = nil
			s.visitors--
		case !admitted && e.Removed(id):
			pt.dismiss(ErrRemoved)
		case !admitted && pt.member(): // a restored host does not know it
			pt.dismiss(errNotMember)
		}
		s.outdate(pt)
	}
}

// removalOf returns the roster from which to tell a node of its removal.
func (s *session) removalOf(id identity.ID) *cachedRoster {
	for _, e := range s.removals {
		if e.Removed(id) && e.Level() == s.roster.Level() && slices.Equal(e.Pins(), s.roster.Pins()) {
			return e
		}
	}
	return s.roster
}

func (s *session) abandoned(now time.Time) bool {
	life := emptySession
	if s.roster == nil {
		life = uploadTimeout
	}
	return len(s.participants) == 0 && now.Sub(s.used) > life
}

// openSession returns a session, which it adds if the server lacks it. A full
// server makes room by dropping the session that has been empty the longest.
// The caller holds s.mu.
func (s *Server) openSession(id identity.Session) (*session, error) {
	if known := s.sessions[id]; known != nil {
		known.used = time.Now()
		return known, nil
	}
	if len(s.sessions) == maxSessions {
		var oldest *session
		for _, other := range s.sessions {
			if len(other.participants) == 0 && (oldest == nil || other.used.Before(oldest.used)) {
				oldest = other
			}
		}
		if oldest == nil {
			return nil, errFull
		}
		delete(s.sessions, oldest.id)
	}
	opened := &session{
		id: id, turn: make(chan struct{}, 1), used: time.Now(), former: make(map[roster.Level]*cachedRoster),
		participants: make(map[wire.Tag]*participant), departed: make(map[identity.ID]time.Time),
	}
	opened.announce = func() {
		if s.bindings.ctx.Err() == nil {
			s.serving.Go(func() { s.announce(opened) })
		}
	}
	s.sessions[id] = opened
	return opened, nil
}
