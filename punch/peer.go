package punch

import (
	"container/heap"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"tunneld/identity"
	"tunneld/internal/base/tally"
	"tunneld/internal/wire"
)

const (
	// wantLife is how long a peer stays in use after a Send, Ping or Greet that
	// no Hold backs, and peerLife how long it is remembered after that.
	wantLife = 10 * time.Second
	peerLife = 45 * time.Second
	// maxWaiting is how many datagrams may wait for a peer's first path.
	maxWaiting = 16
)

// A peer is a node that we want to reach, or that has proved itself to us.
type peer struct {
	id   identity.ID
	key  [32]byte
	due  instant // when stepPeer has work
	slot int     // in the agenda

	boot       uint64 // 0 until a PingBack proves one
	bootProved instant
	restarts   int
	clone      clone

	wantedUntil instant
	lastMessage instant
	shakyUntil  instant // a silent path gets full patience

	paths   []*path
	spares  []socketID
	current *path // carries our data, even when it has failed and there is no other
	adopted instant
	waiting [][]byte

	syn     syn
	lastSyn instant // the stamp of the peer's latest
	check   check
	search  search
	detour  search // for a member to relay it
	rounds  rounds
	flow    flow

	published *way // see Socket.publish
}

// flow is the part of a peer that the data path touches without the machine.
type flow struct {
	// watched is set once the machine has been told that data has moved since the path
	// last answered. Data that finds it clear asks for machine.dataMoved.
	watched atomic.Bool
	// bulky is set by a datagram that not every path could carry whole.
	bulky     atomic.Bool
	moved     atomic.Uint64 // bytes, both ways
	fragments fragments
}

// clone tracks a second machine that has the peer's key. A start that was
// replaced cannot answer again, so one that does was never restarted.
type clone struct {
	replaced, silenced uint64
	heard              instant // the silenced start last spoke
}

// silenced takes note of a message, and reports whether it is the later clone's,
// while the earlier answers.
func (m *machine) silenced(p *peer, boot uint64) bool {
	if boot != p.clone.silenced {
		return false
	}
	p.clone.heard = m.now
	since := m.now - p.bootProved
	return since < patience || p.current.proven() && since < 2*keepAlive
}

// cloned reports whether a silenced clone still runs.
func (m *machine) cloned(p *peer) bool {
	return p.clone.silenced != 0 && m.now-p.clone.heard < 2*keepAlive
}

func (m *machine) addPeer(id identity.ID, key [32]byte) *peer {
	p := m.peers[id]
	if p == nil {
		p = &peer{id: id, key: key, lastMessage: m.now}
		p.rounds.startOver()
		m.peers[id], m.byTag[wire.TagOf(id)] = p, p
		heap.Push(&m.agenda, p)
		m.reuseWon(p)
	}
	return p
}

func (m *machine) forget(p *peer) {
	m.endRound(p)
	for len(p.paths) > 0 {
		m.dropPath(p.paths[0])
	}
	m.closeSpares(p)
	m.trackRelay(p)
	m.self.counters.Drop(tally.NoPath, len(p.waiting))
	delete(m.peers, p.id)
	delete(m.byTag, wire.TagOf(p.id))
	heap.Remove(&m.agenda, p.slot)
	m.changed = append(m.changed, p)
}

// inUse reports whether we have business with p itself.
func (m *machine) inUse(p *peer) bool { return m.holds[p.id] > 0 || m.now < p.wantedUntil }

// active reports whether we use p, if only as a relay. Only then do we speak to it unasked.
func (m *machine) active(p *peer) bool { return m.inUse(p) || m.now < m.enlistedUntil(p) }

// goesDirect reports whether p's traffic takes a direct path that works.
func (p *peer) goesDirect() bool { return p.current.direct() && p.current.proven() }

func (p *peer) uses(pa *path) bool { return pa == p.current || pa == p.syn.path }

// want puts p to use for a while.
func (m *machine) want(p *peer) {
	if !m.inUse(p) {
		p.search = search{}
	}
	m.wake(p)
	p.wantedUntil = m.now + wantLife
}

func (m *machine) tryAt(p *peer, addrs []netip.AddrPort, tries int) {
	for _, addr := range addrs[:min(len(addrs), maxCandidates)] {
		m.tryBy(p, hop{mainSocket, netip.AddrPortFrom(addr.Addr().Unmap(), addr.Port())}, tries)
	}
}

func (m *machine) tryBy(p *peer, h hop, tries int) {
	if (m.plausible(h.addr) || h.addr.Addr().IsLoopback()) && !slices.Contains(m.place.local, h.addr) {
		m.pathTo(p, route{hop: h}).probe(tries)
	}
}

// hold counts a reason to keep a path to id, or with -1 the end of one.
func (m *machine) hold(id identity.ID, delta int) {
	if m.holds[id] += delta; m.holds[id] == 0 {
		delete(m.holds, id)
	}
	if p := m.peers[id]; p != nil {
		m.wake(p)
		p.lastMessage = m.now
	}
}

// keep holds copies of datagrams until p has a path.
func (m *machine) keep(p *peer, datagrams [][]byte) {
	for _, d := range datagrams {
		p.waiting = append(p.waiting, slices.Clone(d))
	}
	excess := max(0, len(p.waiting)-maxWaiting)
	p.waiting = slices.Delete(p.waiting, 0, excess)
	m.self.counters.Drop(tally.NoPath, excess)
}

// proveBoot takes the boot number of a fresh PingBack, and reports whether it
// is now the peer's.
func (m *machine) proveBoot(p *peer, boot uint64, stamp instant) bool {
	if boot != p.boot && p.boot != 0 {
		if stamp < p.bootProved {
			return false // a late answer from before the restart
		}
		if boot == p.clone.replaced {
			p.clone = clone{silenced: p.boot, heard: m.now}
		} else {
			p.clone = clone{replaced: p.boot}
		}
		m.startAfresh(p)
		p.restarts++
	}
	p.boot, p.bootProved = boot, max(p.bootProved, stamp)
	return true
}

// startAfresh forgets what an earlier start of the peer had proved.
func (m *machine) startAfresh(p *peer) {
	m.endRound(p)
	p.rounds.startOver()
	p.rounds.lastOffer, p.lastSyn, p.syn, p.check, p.search = 0, 0, syn{}, check{}, search{}
	for _, pa := range p.paths {
		if pa.replied > 0 {
			pa.replies = nil
			pa.probe(probeTries)
		}
	}
}

func (m *machine) stepPeer(p *peer, a *alarm) {
	if !m.active(p) && a.due(max(p.wantedUntil, p.lastMessage)+peerLife) {
		m.keepWon(p)
		m.forget(p)
		return
	}
	a.due(p.wantedUntil)
	a.due(m.enlistedUntil(p))
	m.stepCheck(p, a)
	m.stepSearch(p, a)
	m.stepChoice(p, a)
	m.stepDetour(p, a)
	m.stepRounds(p, a)
	m.stepPaths(p, a)
	m.stepMTU(p, a)
	m.trackRelay(p)
	if len(p.waiting) > 0 {
		if w, ok := m.wayTo(p); ok {
			m.emit(release{w, p.waiting})
			p.waiting = nil
		}
	}
}
