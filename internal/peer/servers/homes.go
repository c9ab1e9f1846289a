package servers

import (
	"bytes"
	"crypto/sha256"
	"slices"

	"tunneld/identity"
	"tunneld/internal/session/roster"
)

// These are protocol: each node works out where the others are.
const (
	homeCount = 2
	// A session is large from so many servers and machines on.
	largeServers, largeMachines = 4, 128
	rankPurpose                 = "tunneld home 1"
)

// Rank puts servers in the order in which a node turns to them. It is rendezvous
// hashing, so a server that comes or goes leaves the order of the others as it is.
func Rank(node identity.ID, servers []roster.Server) []roster.Server {
	scores := make(map[identity.ID][]byte, len(servers))
	for _, server := range servers {
		sum := sha256.Sum256(slices.Concat([]byte(rankPurpose), node[:], server.ID[:]))
		scores[server.ID] = sum[:]
	}
	return slices.SortedFunc(slices.Values(servers), func(a, b roster.Server) int { return bytes.Compare(scores[a.ID], scores[b.ID]) })
}

// Homes returns the servers that a node always keeps to. That is all of them for an
// admin or a relay, which anyone may need, and in a session that is not large.
func Homes(r *roster.Roster, node identity.ID) []roster.Server {
	if !KeepsToFew(r, node) {
		return r.Servers()
	}
	return Rank(node, r.Servers())[:homeCount]
}

// KeepsToFew reports whether a node has homes, and is not at every server.
func KeepsToFew(r *roster.Roster, node identity.ID) bool {
	if !large(r) {
		return false
	}
	m, _ := r.Member(node)
	return m.Relay == nil && r.Role(node) == roster.RoleNone
}

func large(r *roster.Roster) bool {
	if r == nil || len(r.Servers()) < largeServers {
		return false
	}
	machines := 0
	for m := range r.Members() {
		if m.Guest == nil {
			machines++
		}
		if machines == largeMachines {
			return true
		}
	}
	return false
}

// Homes returns the node's own, or nil if it keeps to every server.
func (s *Set) Homes() []roster.Server {
	if r := s.Roster.Current(); KeepsToFew(r, s.Key.ID()) {
		return Homes(r, s.Key.ID())
	}
	return nil
}
