package servers

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"tunneld/identity"
	"tunneld/internal/session/roster"
	"tunneld/rendezvous"
)

const (
	// lateServerWait is how much longer servers that are still connecting are waited
	// for, once enough others have answered.
	lateServerWait = 50 * time.Millisecond
	// A tour is a brief visit to every server, to ask who is there. A node makes tourBurst of
	// them, and then one in each tourGap, so that polling cannot keep it everywhere.
	tourBurst, tourGap = 12, time.Minute
	// tourWait is how long the servers of a tour have to connect.
	tourWait = 750 * time.Millisecond
	// listLife is how long a server's last list fills in for a new one.
	listLife = 2 * tourGap
)

// A list is whom one server sees.
type list struct {
	members map[identity.ID]rendezvous.Presence
	at      time.Time
}

// A Census is what the servers say of who is online.
type Census struct {
	// shares are the servers among which members are divided, or nil if each has them all.
	shares []roster.Server
	// The lists, by server. The former are of those that have not answered this time.
	fresh, former map[identity.ID]list
}

// Census asks the servers. In a large session it visits the others for that, if it has not done
// so too often. With a ctx that has ended it visits none.
func (s *Set) Census(ctx context.Context) Census {
	var c Census
	enough, patience := 1, ctx
	if r := s.Roster.Current(); large(r) {
		c.shares = r.Servers()
		enough = len(c.shares) - (homeCount - 1)
		var stop context.CancelFunc
		patience, stop = context.WithTimeout(ctx, tourWait)
		defer stop()
	}
	if ctx.Err() == nil {
		s.tour()
	}
	c.fresh = askAll(ctx, patience, s.All(), enough)
	c.former = s.remember(c.fresh)
	return c
}

// askAll waits for servers that are connecting until patience ends, or enough have answered.
func askAll(ctx, patience context.Context, servers []*Server, enough int) map[identity.ID]list {
	patience, giveUp := context.WithCancel(patience)
	defer giveUp()
	var (
		asking   sync.WaitGroup
		answered atomic.Int32
	)
	seen := make([]map[identity.ID]rendezvous.Presence, len(servers))
	for i, s := range servers {
		asking.Go(func() {
			if s.Connecting() && s.Ready(patience) != nil {
				return
			}
			// A joiner may be refused the list for a moment, which is an answer too.
			if seen[i], _ = s.Presence(ctx); s.Err() == nil && int(answered.Add(1)) == enough {
				time.AfterFunc(lateServerWait, giveUp)
			}
		})
	}
	asking.Wait()
	lists := make(map[identity.ID]list)
	for i, members := range seen {
		if members != nil {
			lists[servers[i].ID] = list{members, time.Now()}
		}
	}
	return lists
}

// tour drops in everywhere, unless the last tour has time left or the node has made too many.
func (s *Set) tour() {
	s.editing.Lock()
	defer s.editing.Unlock()
	r, now := s.Roster.Current(), time.Now()
	if s.mayVisit(r) && now.Sub(s.toured) >= briefVisit-time.Second && s.tours.Allow() {
		s.toured = now
		for _, at := range r.Servers() {
			s.dropIn(at, now)
		}
	}
}

// remember keeps fresh lists for the time between tours, and returns the others that it has.
func (s *Set) remember(fresh map[identity.ID]list) (former map[identity.ID]list) {
	if s.Homes() == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	former = maps.Clone(s.lists)
	maps.DeleteFunc(former, func(server identity.ID, _ list) bool { return fresh[server].members != nil })
	maps.Copy(s.lists, fresh)
	return former
}

func (s *Set) forgetOldLists(now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.lists, func(_ identity.ID, l list) bool { return now.Sub(l.at) > listLife })
}

// Witnesses returns the servers that answered.
func (c Census) Witnesses() []identity.ID { return slices.Collect(maps.Keys(c.fresh)) }

// Of returns what the servers have seen of a member. It is unknown if it is not shown online,
// but may be at servers that did not answer.
func (c Census) Of(member identity.ID) (seen rendezvous.Presence, unknown bool) {
	if seen = gather(seen, c.fresh, member); seen.Online || c.covers(member) {
		return seen, false
	}
	seen = gather(seen, c.former, member)
	return seen, !seen.Online
}

func gather(seen rendezvous.Presence, lists map[identity.ID]list, member identity.ID) rendezvous.Presence {
	for _, l := range lists {
		p := l.members[member]
		seen.Online, seen.Cloned = seen.Online || p.Online, seen.Cloned || p.Cloned
		if p.LastSeen.After(seen.LastSeen) {
			seen.LastSeen = p.LastSeen
		}
	}
	return seen
}

// covers reports whether a member that is online would have been seen. Even with a home out of
// its reach it is at two of its first three servers, so any two of those will do.
func (c Census) covers(member identity.ID) bool {
	return c.silent(c.shares) < homeCount || c.silent(Rank(member, c.shares)[:homeCount+1]) < homeCount
}

func (c Census) silent(servers []roster.Server) (n int) {
	for _, server := range servers {
		if c.fresh[server.ID].members == nil {
			n++
		}
	}
	return n
}

// Cloned reports whether a server sees another running machine with this key, and
// whether it prefers that one, which started earlier. Only homes know which that was.
func (s *Set) Cloned() (cloned, later bool) {
	for _, server := range s.All() {
		if server.Cloned() {
			cloned, later = true, later || server.Err() != nil && !server.Visited()
		}
	}
	return cloned, later
}
