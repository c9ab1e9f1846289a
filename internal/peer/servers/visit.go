package servers

import (
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"tunneld/identity"
	"tunneld/internal/base/task"
	"tunneld/internal/session/roster"
	"tunneld/punch"
)

const (
	// visitPatience is how long a peer is sought at one of its homes before the other is tried too.
	visitPatience = time.Second
	// briefVisit is the stay at a server that is only asked something.
	briefVisit = 5 * time.Second
	// A peer that is at neither home is most likely off, and thousands may be calling it. So the
	// other servers get a brief visit each, in turn, at gaps that double between these.
	firstDetour, lastDetour = 3 * time.Second, time.Minute
)

// A search is for a peer to which there is no path.
type search struct {
	began, nextDetour time.Time
	detours           int
}

// searches has its own lock, since the socket adds to it from inside its own.
type searches struct {
	mu     sync.Mutex
	byPeer map[identity.ID]*search // nil while the node keeps to every server
}

func (ss *searches) allow(allowed bool) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	if !allowed {
		ss.byPeer = nil
	} else if ss.byPeer == nil {
		ss.byPeer = make(map[identity.ID]*search)
	}
}

// begin reports whether the search is a new one.
func (ss *searches) begin(peer identity.ID) bool {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	if ss.byPeer == nil || ss.byPeer[peer] != nil {
		return false
	}
	now := time.Now()
	ss.byPeer[peer] = &search{began: now, nextDetour: now.Add(firstDetour)}
	return true
}

func (ss *searches) end(peer identity.ID) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	delete(ss.byPeer, peer)
}

func (ss *searches) all() map[identity.ID]*search {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	return maps.Clone(ss.byPeer)
}

// Seek has the node visit a peer's servers for as long as it lacks a path to the peer
// and wants one. It neither blocks nor calls the socket.
func (s *Set) Seek(peer identity.ID) {
	if s.searches.begin(peer) {
		s.due.Notify()
	}
}

// sought moves the searches on. It returns the servers that they need, and whether there are any.
func (s *Set) sought(r *roster.Roster, now time.Time) (needed []roster.Server, searching bool) {
	for peer, search := range s.searches.all() {
		if !r.Has(peer) || s.shutOut() || s.Socket.Path(peer).Kind != punch.Unreachable {
			s.searches.end(peer)
			continue
		}
		needed, searching = append(needed, s.advance(search, r, peer, now)...), true
	}
	return needed, searching
}

func (s *Set) advance(search *search, r *roster.Roster, peer identity.ID, now time.Time) (needed []roster.Server) {
	ranking, few := s.whereToSeek(r, peer), KeepsToFew(r, peer)
	switch {
	case few && now.Sub(search.began) < visitPatience:
		needed = s.take(ranking, 1, visitPatience)
	case few:
		needed = s.take(ranking, homeCount, visitPatience)
	}
	if rest := ranking[len(needed):]; len(rest) > 0 && !now.Before(search.nextDetour) {
		if few || slices.Contains(s.Linked(), peer) { // the socket seeks a relay unasked
			s.dropIn(rest[search.detours%len(rest)], now)
		}
		search.detours++
		search.nextDetour = now.Add(min(now.Sub(search.began), lastDetour))
	}
	return needed
}

// whereToSeek is a peer's ranking, with the handier of its homes first. If neither is in
// use that goes by our own ranking, so that a popular peer's callers are spread over both.
func (s *Set) whereToSeek(r *roster.Roster, peer identity.ID) []roster.Server {
	ranking := Rank(peer, r.Servers())
	copy(ranking, Rank(s.Key.ID(), ranking[:homeCount]))
	if !s.works(ranking[0]) && s.works(ranking[1]) {
		ranking[0], ranking[1] = ranking[1], ranking[0]
	}
	return ranking
}

// mayVisit is for a caller that holds s.editing.
func (s *Set) mayVisit(r *roster.Roster) bool {
	return s.started && KeepsToFew(r, s.Key.ID()) && !s.shutOut()
}

// shutOut reports whether the node's own servers turn it away as a copy. Elsewhere it
// would come first, and take the original's place.
func (s *Set) shutOut() bool {
	_, later := s.Cloned()
	return later && !slices.ContainsFunc(s.All(), func(s *Server) bool { return !s.Visited() && s.Err() == nil })
}

// dropIn makes sure of a brief stay at a server. The caller holds s.editing.
func (s *Set) dropIn(at roster.Server, now time.Time) {
	until := now.Add(briefVisit)
	if server := s.find(at); server == nil {
		server = s.dial(s.reachable(at))
		server.leaveAt = until
		server.visited.Store(true)
		s.replace(append(slices.Clone(s.All()), server))
	} else if !server.leaveAt.IsZero() && server.leaveAt.Before(until) {
		server.leaveAt = until
	}
}

// Locate returns where the first server to know sees a peer.
func (s *Set) Locate(ctx context.Context, peer identity.ID) []netip.AddrPort {
	s.Meet(peer)
	addrs, _ := task.First(ctx, s.All(), func(ctx context.Context, s *Server) ([]netip.AddrPort, error) {
		location, err := s.Locate(ctx, peer)
		if err == nil && !location.Observed.Addr().IsGlobalUnicast() {
			err = errors.New("the peer shares the server's machine")
		}
		return []netip.AddrPort{location.Observed}, err
	})
	return addrs
}

// Meet drops in at a peer's homes, unless the path to it shows that the two share a server.
func (s *Set) Meet(peer identity.ID) {
	s.editing.Lock()
	defer s.editing.Unlock()
	r, path := s.Roster.Current(), s.Socket.Path(peer)
	if s.mayVisit(r) && KeepsToFew(r, peer) && !slices.ContainsFunc(s.All(), func(server *Server) bool { return server.carries(path) }) {
		for _, home := range Homes(r, peer) {
			s.dropIn(home, time.Now())
		}
	}
}
