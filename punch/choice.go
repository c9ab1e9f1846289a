package punch

import (
	"time"

	"tunneld/internal/wire"
)

const (
	// A path is chosen only on a reply as recent as evidenceLife.
	evidenceLife = time.Second
	synTries     = 20
	// A direct path that fails before it is settled does not reset the back-off
	// of punching, so that a bad one cannot flap.
	settled = 30 * time.Second
)

// A syn is our proposal that both sides use a path.
type syn struct {
	path        *path
	began, next instant
	tries       int
}

// stepChoice moves to the best path: at once if the current one has failed, and
// otherwise when the peer has agreed.
func (m *machine) stepChoice(p *peer, a *alarm) {
	best := m.bestPath(p)
	switch {
	case best == nil || p.uses(best):
	case !p.current.proven():
		m.adopt(p, best)
		m.propose(p, best)
	case best.beats(p.current) && (p.syn.path == nil || best.beats(p.syn.path)):
		m.propose(p, best)
	}
	if p.current.proven() && p.adopted == 0 {
		m.adopt(p, p.current)
	}

	if pa := p.syn.path; pa != nil && a.due(p.syn.next) {
		if p.syn.tries++; p.syn.tries > synTries {
			p.syn = syn{}
			return
		}
		m.send(p, pa.route, 0, wire.TypeSyn, m.question(p, pa.route, 0))
		p.syn.next = a.in(max(retryGap, pa.rtt*5/4))
	}
}

func (m *machine) bestPath(p *peer) (best *path) {
	for _, pa := range p.paths {
		if !pa.proven() || pa != p.current && m.now-pa.replied > evidenceLife {
			continue
		}
		if best == nil || pa.direct() && !best.direct() || pa.direct() == best.direct() && pa.cost() < best.cost() {
			best = pa
		}
	}
	return best
}

func (m *machine) propose(p *peer, pa *path) { p.syn = syn{path: pa, began: m.now} }

// useUnproven sends data by a relay that has yet to answer, for want of anything better.
func (m *machine) useUnproven(p *peer, relay *path) {
	p.current, p.adopted, p.check = relay, 0, check{}
}

func (m *machine) adopt(p *peer, pa *path) {
	p.current, p.adopted = pa, m.now
	p.markAlive(m.now)
	if pa.direct() {
		p.rounds.obstacle = stillTrying
	}
	m.emit(reached{p.id, pa.addr})
}

func (m *machine) onSyn(p *peer, pa *path, stamp instant) {
	if stamp <= p.lastSyn {
		return
	}
	p.lastSyn = stamp
	if pa == p.current || pa.direct() && !pa.proven() { // we will propose it once it is
		return
	}
	if p.syn.path != nil && !pa.beats(p.syn.path) && (p.syn.path.beats(pa) || m.self.id.Compare(p.id) < 0) {
		return // two proposals have crossed, and ours wins
	}
	p.syn = syn{}
	if p.current.proven() && p.current.beats(pa) {
		m.fail(p) // the peer would not settle for less if ours worked for it
	}
	m.adopt(p, pa)
}

func (m *machine) onSynAck(p *peer, r route, stamp instant) {
	if pa := p.syn.path; pa != nil && pa.route == r && stamp >= p.syn.began {
		p.syn = syn{}
		if pa != p.current {
			m.adopt(p, pa)
		}
	}
}

// fail marks the current path as dead.
func (m *machine) fail(p *peer) {
	if p.goesDirect() && m.now-p.adopted > settled {
		p.rounds.startOver()
	}
	p.current.replies, p.current.tries, p.current.failed = nil, 0, m.now
	p.adopted, p.check, p.search = 0, check{}, search{}
}
