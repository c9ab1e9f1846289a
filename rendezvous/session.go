package rendezvous

import (
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"tunneld/identity"
	"tunneld/internal/roster"
	"tunneld/internal/wire"
)

// A session is a roster and the nodes that are registered under it. The fields
// from edition on are under Server.mu.
type session struct {
	id      identity.Session
	turn    chan struct{} // held by the node whose upload the others wait for
	merging sync.Mutex    // held from reading edition to replacing it

	edition *edition // nil until a node has filled it
	// farewells are the last editions that removed someone, earliest first. A
	// removed node is told from the earliest that will do.
	farewells []*edition
	fork      *fork // or nil
	seats     map[wire.Tag]*seat
	untold    []*seat // in the order in which the herald will wake them
	heralding bool
	visitors  int
	departed  map[identity.ID]time.Time // when each absent member was last heard
	used      time.Time
}

// A fork is a member's roster that has diverged from the server's. It is kept
// for the host, which alone can merge the two.
type fork struct {
	head   roster.Head
	update roster.Update
}

// A seat is a binding's registration in a session. It outlasts a connection,
// so relaying goes on while a node redials. It is under Server.mu.
type seat struct {
	session *session
	binding *binding
	host    bool
	visit   *visit // nil for a member
	private []netip.AddrPort
	wake    chan struct{} // of the feed; closed when a newer feed takes over
	untold  bool
	ended   error // why the seat was vacated
}

// A visit is the stay of a node that has a pass and is not a member yet.
type visit struct {
	invite identity.ID
	bytes  *rate.Limiter
}

func (st *seat) member() bool { return st != nil && st.visit == nil }

func (st *seat) vacate(why error) {
	s, b := st.session, st.binding
	delete(s.seats, wire.TagOf(b.node.id))
	if !st.member() {
		s.visitors--
	} else if s.edition.has(b.node.id) {
		s.departed[b.node.id] = b.heard
	}
	s.used = time.Now()
	b.seat, st.ended = nil, why
	b.extend(registerGrace)
	nudge(st.wake)
}

// seatFor returns b's seat, making one if need be.
func (s *session) seatFor(b *binding, v *visit) *seat {
	if b.seat != nil && b.seat.session == s {
		return b.seat
	}
	if b.seat != nil {
		b.seat.vacate(errBadRequest)
	}
	id := b.node.id
	if rival := s.seats[wire.TagOf(id)]; rival != nil {
		rival.vacate(errCloned)
	}
	if v != nil {
		s.visitors++
		b.extend(visitLife)
	}
	b.seat = &seat{session: s, binding: b, visit: v, host: id == s.edition.Host().ID}
	s.seats[wire.TagOf(id)] = b.seat
	delete(s.departed, id)
	return b.seat
}

// hostSeat returns nil if the host is offline.
func (s *session) hostSeat() *seat { return s.seats[wire.TagOf(s.edition.Host().ID)] }

func (s *session) roomToVisit(invite identity.ID) bool {
	if s.visitors < maxInviteVisitors {
		return true
	}
	same := 0
	for _, st := range s.seats {
		if !st.member() && st.visit.invite == invite {
			same++
		}
	}
	return same < maxInviteVisitors && s.visitors < maxVisitors
}

// adopt makes e the session's roster, and applies it to every seat.
func (s *session) adopt(e *edition, removes bool) {
	s.edition = e
	if s.fork != nil && e.Head().Covers(s.fork.head) {
		s.fork = nil
	}
	if removes {
		s.farewells = append(s.farewells, e)
		s.farewells = slices.Delete(s.farewells, 0, max(0, len(s.farewells)-maxFarewells))
		for id := range s.departed {
			if !e.has(id) {
				delete(s.departed, id)
			}
		}
	}
	for _, st := range s.seats {
		id := st.binding.node.id
		switch admitted := e.has(id); {
		case admitted && !st.member():
			st.visit = nil
			s.visitors--
		case !admitted && e.Removed(id):
			st.vacate(ErrRemoved)
		case !admitted && st.member(): // a restored host does not know it
			st.vacate(errNotMember)
		}
		if !st.untold {
			st.untold, s.untold = true, append(s.untold, st)
		}
	}
}

// farewell returns the edition from which to tell a node of its removal.
func (s *session) farewell(id identity.ID) *edition {
	for _, e := range s.farewells {
		if e.Removed(id) {
			return e
		}
	}
	return s.edition
}

func (s *session) abandoned(now time.Time) bool {
	life := emptySession
	if s.edition == nil {
		life = uploadTimeout
	}
	return len(s.seats) == 0 && now.Sub(s.used) > life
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
			if len(other.seats) == 0 && (oldest == nil || other.used.Before(oldest.used)) {
				oldest = other
			}
		}
		if oldest == nil {
			return nil, errFull
		}
		delete(s.sessions, oldest.id)
	}
	s.sessions[id] = &session{
		id: id, turn: make(chan struct{}, 1), used: time.Now(),
		seats: make(map[wire.Tag]*seat), departed: make(map[identity.ID]time.Time),
	}
	return s.sessions[id], nil
}
