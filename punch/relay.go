package punch

import (
	"bytes"
	"crypto/subtle"
	"slices"
	"time"

	"tunneld/identity"
)

const (
	// A pair looks for a member to relay it once it has been on a server for
	// detourDelay, by when most have gone direct. It then compares the relays ever more slowly.
	detourDelay    = 500 * time.Millisecond
	firstDetourGap = 250 * time.Millisecond
	// enlistLife is how long the path to a relay is kept after it was last needed.
	enlistLife = 2 * keepAlive

	// With no server, a node keeps to standbyRelays so that others can reach it.
	standbyRelays = 2
	standbyGap    = 5 * time.Second
)

// A relayMember is a peer that passes datagrams on between its direct paths.
type relayMember struct {
	id    identity.ID
	key   [32]byte
	at    hop     // our direct path to it, if we have one
	until instant // it is enlisted: we keep that path
}

func (r *relayMember) reached() bool { return r.at.addr.IsValid() }

// SetRelays names the members that relay. A peer with no direct path is reached through
// whichever of them and the servers gives the lowest round trip.
func (s *Socket) SetRelays(ids []identity.ID) {
	var relays []*relayMember
	for _, id := range ids {
		if key, err := s.config.Key.Agree(messagePurpose, id); err == nil && id != s.config.Key.ID() {
			relays = append(relays, &relayMember{id: id, key: key})
		}
	}
	s.do(func(m *machine) { m.setRelays(relays) })
}

func (m *machine) setRelays(relays []*relayMember) {
	for i, r := range relays {
		if known := m.relayNamed(r.id); known != nil {
			relays[i] = known
		}
	}
	// Each node has an order of its own, so that those on standby spread out.
	rank := func(r *relayMember) []byte {
		distance := r.id
		subtle.XORBytes(distance[:], r.id[:], m.self.id[:])
		return distance[:]
	}
	slices.SortFunc(relays, func(a, b *relayMember) int { return bytes.Compare(rank(a), rank(b)) })
	if slices.Equal(relays, m.relays) {
		return
	}
	for _, old := range m.relays {
		if !slices.Contains(relays, old) {
			m.dropPathsBy(route{member: old})
		}
	}
	m.relays, m.nextStandby = relays, 0
	for _, p := range m.peers {
		m.wake(p)
		p.detour = search{}
	}
}

func (m *machine) relayNamed(id identity.ID) *relayMember {
	if i := slices.IndexFunc(m.relays, func(r *relayMember) bool { return r.id == id }); i >= 0 {
		return m.relays[i]
	}
	return nil
}

// relayAt returns the route of relay frames that come by h, which is direct if none should.
func (m *machine) relayAt(h hop) route {
	if s := m.serverAt(h); s != nil {
		return route{relay: s}
	}
	if pa := m.byHop[h]; pa != nil {
		return route{member: m.relayNamed(pa.peer.id)}
	}
	return route{}
}

// enlist keeps a path to r for a while.
func (m *machine) enlist(r *relayMember) {
	p := m.addPeer(r.id, r.key)
	if !m.active(p) {
		m.searchAfresh(p)
	}
	r.until = m.now + enlistLife
}

func (m *machine) enlistedUntil(p *peer) instant {
	if r := m.relayNamed(p.id); r != nil {
		return r.until
	}
	return 0
}

// trackRelay has the paths that lead through p follow our own path to it.
func (m *machine) trackRelay(p *peer) {
	r, at := m.relayNamed(p.id), hop{}
	if p.goesDirect() {
		at = p.current.hop
	}
	if r == nil || r.at == at {
		return
	}
	if r.at, m.rerouted = at, true; !r.reached() {
		return
	}
	for _, other := range m.peers {
		if other.detour.count > 0 {
			m.wake(other)
			other.detour = search{next: m.now}
		}
	}
}

// stepDetour tries every relay, for as long as p is in use and has no direct path.
func (m *machine) stepDetour(p *peer, a *alarm) {
	d := &p.detour
	if len(m.relays) == 0 || !m.inUse(p) || p.goesDirect() {
		*d = search{}
		return
	}
	if d.next == 0 && slices.ContainsFunc(m.servers, (*server).working) {
		d.next = m.now + detourDelay
	}
	if !a.due(d.next) {
		return
	}
	for _, r := range m.relays {
		m.enlist(r)
	}
	m.tryRelays(p, promotion)
	d.next = a.in(m.jitter(doubled(firstDetourGap, d.count, keepAlive)))
	d.count++
}

// tryRelayMembers pings p through each relay that we reach.
func (m *machine) tryRelayMembers(p *peer, tries int) {
	for _, r := range m.relays {
		if r.reached() && r.id != p.id {
			m.pathTo(p, route{member: r}).probe(tries)
		}
	}
}

// doubtRelays pings the member that p's traffic goes through, and all of them if p has
// no path: the fault may lie on our side of a relay.
func (m *machine) doubtRelays(p *peer) {
	lost := m.inUse(p) && !p.current.proven()
	for _, r := range m.relays {
		relay := m.peers[r.id]
		if relay == nil || relay == p {
			continue
		}
		if p.current != nil && p.current.member == r || lost && m.now-relay.check.lastAnswer > evidenceLife {
			m.wake(relay)
			m.doubt(relay, patience)
		}
	}
}

// stepStandby keeps to the first relays that answer, while no server does.
func (m *machine) stepStandby(a *alarm) {
	served := slices.ContainsFunc(m.servers, func(s *server) bool { return s.misses < idleMisses })
	if len(m.relays) == 0 || served || !a.due(m.nextStandby) {
		return
	}
	hopeful := 0
	for _, r := range m.relays {
		if r.reached() || r.until <= m.now {
			hopeful++
		}
		if m.enlist(r); hopeful == standbyRelays {
			break
		}
	}
	m.nextStandby = a.in(standbyGap)
}
