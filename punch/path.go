package punch

import (
	"slices"
	"sync/atomic"
	"time"

	"tunneld/internal/machine/underlay"
	"tunneld/internal/wire"
)

const (
	// promotion is how many replies make a direct candidate a path. The Pings
	// that earn them leave burstGap apart, and later ones retryGap apart.
	promotion = 3
	burstGap  = 3 * time.Millisecond
	retryGap  = 100 * time.Millisecond
	// probeTries is how many Pings a candidate gets.
	probeTries = 12

	maxPaths = 48
	// pathLife is how long a silent path that is not in use is remembered.
	pathLife = 20 * time.Second
	// baseRise is how slowly a longer round trip is believed. It goes by time and not by
	// replies, or the path in use would look worst under load for being measured most.
	baseRise = time.Minute
)

// A route is a way to a peer: a hop, a server's relay, or a member that relays.
type route struct {
	hop
	relay  *server
	member *relayMember
}

func (r route) relayed() bool { return r.header() != 0 }

// header returns the type of the frames that wrap datagrams on r, or 0 if none do.
func (r route) header() wire.Type {
	switch {
	case r.relay != nil:
		return wire.TypeRelay
	case r.member != nil:
		return wire.TypeForward
	}
	return 0
}

// firstHop returns where datagrams for r go. A relay has none while it is out of reach.
func (r route) firstHop() (hop, bool) {
	switch {
	case r.member != nil:
		return r.member.at, r.member.reached()
	case r.relay == nil:
		return r.hop, true
	case r.relay.bound == nil:
		return hop{}, false
	}
	return r.relay.bound.hop, true
}

// A path is a route to one peer, and what is known of it.
type path struct {
	route
	peer *peer

	touched instant      // made, or last asked on
	heard   atomic.Int64 // when data or a reply last came by it
	replies []instant    // the stamps that the latest replies echoed
	replied instant
	rtt     time.Duration // smoothed
	lastRTT time.Duration
	baseRTT time.Duration // with no queue on the way
	failed  instant

	tries, tried int
	nextTry      instant
	pinged       instant
	mtu          mtuSearch
}

func (pa *path) direct() bool { return pa != nil && !pa.relayed() }

// proven reports whether pa has earned traffic, and has not failed since.
func (pa *path) proven() bool {
	return pa != nil && (len(pa.replies) >= promotion || pa.relayed() && len(pa.replies) > 0)
}

// cost ranks paths: the same LAN, the internet, a relay, a relay over TCP.
func (pa *path) cost() time.Duration {
	switch {
	case pa.relay != nil && pa.relay.byStream():
		return 2*pa.baseRTT + 100*time.Millisecond
	case pa.relayed() || !underlay.Public(pa.addr.Addr()):
		return pa.baseRTT
	}
	return pa.baseRTT + 10*time.Millisecond
}

// beats reports whether pa is enough better than other to be worth a move.
func (pa *path) beats(other *path) bool {
	if pa.direct() != other.direct() {
		return pa.direct()
	}
	margin := other.cost() / 4
	if pa.relayed() {
		margin /= 2
	}
	return pa.cost()+3*time.Millisecond+margin < other.cost()
}

// probe pings pa until it is proven afresh, at most tries times.
func (pa *path) probe(tries int) {
	if pa == nil {
		return
	}
	if pa != pa.peer.current {
		pa.replies = nil
	}
	pa.tries, pa.tried, pa.nextTry = tries, 0, 0
}

// lag is the least time between two Pings that look for a peer through a server that
// is slow to answer. Every pair's repeats wait in that server's queue, and lengthen it.
func (pa *path) lag() time.Duration {
	if pa.relay == nil || pa.relay.bound == nil || pa.relay.bound.rtt <= retryGap || pa.proven() {
		return 0
	}
	return min(pa.relay.bound.rtt, lastSearchGap)
}

// count takes a reply, and reports whether it was a new one.
func (pa *path) count(stamp, now instant) bool {
	if slices.Contains(pa.replies, stamp) || len(pa.replies) == promotion && stamp < pa.replies[0] {
		return false
	}
	pa.replies = append(pa.replies, stamp)
	slices.Sort(pa.replies)
	pa.replies = pa.replies[max(0, len(pa.replies)-promotion):]

	pa.lastRTT = max(now-stamp, time.Microsecond)
	if pa.rtt == 0 || pa.lastRTT < pa.rtt {
		pa.rtt = pa.lastRTT
	} else {
		pa.rtt += (pa.lastRTT - pa.rtt) / 4
	}
	if pa.baseRTT == 0 || pa.lastRTT < pa.baseRTT {
		pa.baseRTT = pa.lastRTT
	} else {
		pa.baseRTT += time.Duration(float64(pa.lastRTT-pa.baseRTT) * min(now-pa.replied, keepAlive).Seconds() / baseRise.Seconds())
	}
	pa.replied = now
	pa.heard.Store(int64(now))
	return true
}

func (p *peer) find(r route) *path {
	if i := slices.IndexFunc(p.paths, func(pa *path) bool { return pa.route == r }); i >= 0 {
		return p.paths[i]
	}
	return nil
}

// pathTo returns p's path by r. A new one takes the place of the oldest
// candidate when p has too many, and is nil if there is none to give way.
func (m *machine) pathTo(p *peer, r route) *path {
	pa := p.find(r)
	if pa == nil {
		if len(p.paths) >= maxPaths {
			i := slices.IndexFunc(p.paths, func(old *path) bool { return old.replied == 0 && !p.uses(old) })
			if i < 0 {
				return nil
			}
			m.dropPath(p.paths[i])
		}
		pa = &path{route: r, peer: p, mtu: mtuSearch{size: r.safeSize()}}
		p.paths = append(p.paths, pa)
	}
	pa.touched = m.now
	return pa
}

func (m *machine) dropPath(pa *path) {
	p := pa.peer
	p.paths = slices.DeleteFunc(p.paths, func(other *path) bool { return other == pa })
	if m.byHop[pa.hop] == pa {
		delete(m.byHop, pa.hop)
	}
	if p.current == pa {
		p.current, p.check = nil, check{}
	}
	if p.syn.path == pa {
		p.syn = syn{}
	}
}

// dropPathsBy drops every peer's path through one relay.
func (m *machine) dropPathsBy(r route) {
	for _, p := range m.peers {
		if pa := p.find(r); pa != nil {
			m.dropPath(pa)
			m.searchAfresh(p)
		}
	}
}

// claimHop has data that comes by pa's hop pass for its peer's.
func (m *machine) claimHop(pa *path) {
	if old := m.byHop[pa.hop]; old != nil && old != pa {
		m.changed = append(m.changed, old.peer)
	}
	m.byHop[pa.hop] = pa
}

// askedOn takes the source of a question as a candidate. Anyone may replay a
// question from any address, so it earns a single Ping until that is answered.
func (m *machine) askedOn(p *peer, r route, boot uint64) *path {
	pa := m.pathTo(p, r)
	if pa == nil {
		return nil
	}
	if pa.direct() && !m.byHop[r.hop].proven() {
		m.claimHop(pa)
	}
	if (!pa.proven() || boot != p.boot) && m.now >= pa.pinged+pa.lag() {
		pa.pinged = m.now
		question := m.question(p, r, 0)
		question.Pass = nil // the asker knows us, and the reply must stay small
		m.send(p, r, 0, wire.TypePing, question)
	}
	if r.relayed() && !p.current.proven() {
		m.useUnproven(p, pa)
	}
	return pa
}

func (m *machine) onPingBack(p *peer, r route, stamp instant, size int) {
	pa := m.pathTo(p, r)
	if pa == nil {
		return
	}
	if size > 0 {
		pa.mtu.confirm(size)
		return
	}
	novel := pa.replied == 0
	if !pa.count(stamp, m.now) {
		return
	}
	if pa.direct() {
		m.claimHop(pa)
	}
	if novel && pa.direct() && p.current.direct() && m.now-p.check.lastAnswer > evidenceLife {
		m.doubt(p, patience) // the peer may have moved, and a relay has no data of its own to find that out by
	}
	if pa.proven() {
		pa.tries = 0
	} else if pa.tries < promotion { // it has answered, so it is worth a few more
		pa.tries, pa.tried, pa.nextTry = probeTries, 0, 0
	}
	if m.now-pa.failed < falseAlarm || pa == p.current && p.check.overdue(stamp) {
		p.shakyUntil = m.now + shakyLife
	}
	if pa == p.current {
		p.markAlive(m.now)
	}
}

// stepPaths sends the Pings that are due, and forgets paths and spare sockets
// that nothing came of.
func (m *machine) stepPaths(p *peer, a *alarm) {
	for _, pa := range slices.Clone(p.paths) {
		if pa.tries > 0 && a.due(max(pa.nextTry, pa.pinged+pa.lag())) {
			m.ping(p, pa.route)
			pa.pinged = m.now
			pa.tries--
			pa.tried++
			gap := max(retryGap, pa.rtt/4)
			if p.current.proven() { // there is no hurry, and a peer that is behind answers late on every path
				gap = max(gap, p.current.rtt/2)
			}
			if pa.direct() && pa.tried < promotion && !pa.proven() {
				gap = burstGap
			} else if pa == p.current && m.now < p.check.volleyEnds {
				gap = urgentGap
			}
			pa.nextTry = a.in(gap)
		}
		if pa.tries == 0 && !p.uses(pa) && a.due(max(pa.touched, instant(pa.heard.Load()))+pathLife) {
			m.dropPath(pa)
		}
	}
	if p.rounds.running == nil {
		m.closeSpares(p)
	}
}

// closeSpares closes the spare sockets of p that no path runs through.
func (m *machine) closeSpares(p *peer) {
	p.spares = slices.DeleteFunc(p.spares, func(socket socketID) bool {
		if slices.ContainsFunc(p.paths, func(pa *path) bool { return pa.socket == socket }) {
			return false
		}
		m.releaseSpare(p, socket)
		return true
	})
}
