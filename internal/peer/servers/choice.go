package servers

import (
	"math/rand/v2"
	"slices"
	"time"

	"tunneld/internal/session/roster"
	"tunneld/punch"
)

const (
	// reviewGap is how often a node that keeps to few servers looks how they are
	// doing, and searchReviewGap how often while it searches for a peer.
	reviewGap, searchReviewGap = time.Second, 250 * time.Millisecond
	// A failed home gets a stand-in after a time between these, which outlasts a restart
	// and scatters the home's members. With no home left, it gets one after homelessPatience.
	minPatience, maxPatience = 5 * time.Second, 20 * time.Second
	homelessPatience         = 2 * time.Second
	// A server is left when it has not been needed for a time between these.
	minLinger, maxLinger = 30 * time.Second, 45 * time.Second
)

func between(least, most time.Duration) time.Duration { return least + rand.N(most-least) }

// review takes the servers that the node needs and leaves those that it no longer does.
// It returns a channel that yields when to review again, if ever.
func (s *Set) review(r *roster.Roster) <-chan time.Time {
	s.editing.Lock()
	defer s.editing.Unlock()
	few := KeepsToFew(r, s.Key.ID())
	if s.searches.allow(few); !few {
		s.use(r.Servers())
		for _, server := range s.All() {
			server.visited.Store(false)
			server.leaveAt = time.Time{}
		}
		return nil
	}
	now := time.Now()
	for _, server := range s.All() {
		server.watch(now)
	}
	s.forgetOldLists(now)
	own := s.own(r)
	sought, searching := s.sought(r, now)
	needed := slices.Concat(own, sought)
	s.use(slices.DeleteFunc(slices.Clone(r.Servers()), func(at roster.Server) bool {
		return !has(needed, at) && !s.lingers(s.find(at), now)
	}))
	for _, server := range s.All() {
		server.visited.Store(!has(own, server.Server))
		if has(needed, server.Server) {
			server.leaveAt = time.Time{}
		}
	}
	if searching {
		return time.After(searchReviewGap)
	}
	return time.After(reviewGap)
}

func has(list []roster.Server, at roster.Server) bool { return roster.IndexOfServer(list, at.ID) >= 0 }

// own returns the node's homes, and the stand-ins for those that have failed.
func (s *Set) own(r *roster.Roster) []roster.Server {
	ranking, patience := Rank(s.Key.ID(), r.Servers()), homelessPatience
	if slices.ContainsFunc(ranking[:homeCount], s.works) {
		patience = s.patience
	}
	return s.take(ranking, homeCount, patience)
}

// take returns as much of a ranking as holds n servers that have not been failing for patience.
func (s *Set) take(ranking []roster.Server, n int, patience time.Duration) []roster.Server {
	for i, at := range ranking {
		if n == 0 {
			return ranking[:i]
		}
		if server := s.find(at); server == nil || server.failedAt.IsZero() || time.Since(server.failedAt) < patience {
			n--
		}
	}
	return ranking
}

func (s *Set) works(at roster.Server) bool {
	server := s.find(at)
	return server != nil && server.failedAt.IsZero()
}

// watch notes since when the server has been of no use. One that turns away a copy of
// a machine is doing its job, and a stand-in would let the copy in.
func (s *Server) watch(now time.Time) {
	if s.Carrier.Status().Bound && s.Err() == nil || s.Cloned() {
		s.failedAt = time.Time{}
	} else if s.failedAt.IsZero() {
		s.failedAt = now
	}
}

// lingers reports whether to stay with a server that is not needed. It may be nil.
func (s *Set) lingers(server *Server, now time.Time) bool {
	if server == nil {
		return false
	}
	if server.leaveAt.IsZero() || !now.Before(server.leaveAt) && s.carriesLinks(server) {
		server.leaveAt = now.Add(between(minLinger, maxLinger))
	}
	return now.Before(server.leaveAt)
}

func (s *Set) carriesLinks(server *Server) bool {
	for _, peer := range s.Linked() {
		if server.carries(s.Socket.Path(peer)) {
			return true
		}
	}
	return false
}

func (s *Server) carries(path punch.Path) bool {
	return path.Kind == punch.Relay && path.Endpoint == s.Carrier.Status().Address
}

// Visited reports whether the server is neither a home nor a stand-in, so that the node will leave it.
func (s *Server) Visited() bool { return s.visited.Load() }
