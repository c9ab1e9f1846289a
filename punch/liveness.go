package punch

import "time"

const (
	// A path that has carried data and then falls silent for quiet is pinged.
	// It is dead when patience passes without a reply.
	quiet    = 250 * time.Millisecond
	patience = 600 * time.Millisecond
	// patienceAfterMove applies just after the machine's network has changed.
	patienceAfterMove = 250 * time.Millisecond
	// keepAlive is half the life of a mapping in the hastiest NATs.
	keepAlive = 15 * time.Second

	firstSearchGap = 200 * time.Millisecond
	lastSearchGap  = 1500 * time.Millisecond
)

// A check watches the current path.
type check struct {
	lastAnswer  instant // it last answered
	firstData   instant // data first moved after that; 0 if none has
	deadAt      instant // in doubt, and dead unless it answers by then; 0 if not
	tryOthersAt instant // the other paths are tried too; 0 once they have been
}

// interrupted reports whether data was moving, and Pings have since gone unanswered.
func (c *check) interrupted() bool { return c.firstData > 0 && c.deadAt > 0 && c.tryOthersAt == 0 }

// A search looks for any path at all.
type search struct {
	next  instant
	count int
}

func (p *peer) markAlive(now instant) {
	p.check, p.search = check{lastAnswer: now}, search{}
	p.flow.watched.Store(false)
}

// dataMoved takes the news that data is moving to or from p.
func (m *machine) dataMoved(p *peer) {
	m.wake(p)
	p.check.firstData = m.now
	p.flow.watched.Store(true)
}

// doubt pings the current path, and gives it so long to answer.
func (m *machine) doubt(p *peer, patience time.Duration) {
	if !p.current.proven() {
		return
	}
	rtt := max(p.current.rtt, p.current.lastRTT)
	wait := max(patience, 3*rtt)
	if p.check.deadAt == 0 || m.now+wait < p.check.deadAt {
		p.check.deadAt, p.check.tryOthersAt = m.now+wait, m.now+min(wait/2, rtt+retryGap)
	}
	p.current.probe(probeTries)
}

func (m *machine) stepCheck(p *peer, a *alarm) {
	c := &p.check
	if !p.current.proven() {
		return
	}
	if c.deadAt == 0 {
		silent := c.firstData > 0 && a.due(max(c.firstData, instant(p.current.heard.Load()))+quiet)
		if !silent && (!m.active(p) || !a.due(c.lastAnswer+keepAlive)) {
			return
		}
		if silent {
			p.current.mtu.hurry() // it may be only the large datagrams that are lost
		}
		m.doubt(p, patience)
	}
	if c.tryOthersAt > 0 && a.due(c.tryOthersAt) {
		c.tryOthersAt = 0
		m.tryEverything(p, probeTries)
	}
	if a.due(c.deadAt) {
		// Behind a full queue Pings are late or lost, but data still comes.
		if heard := instant(p.current.heard.Load()); m.now-heard < quiet && m.now-c.lastAnswer < 2*keepAlive {
			c.deadAt = a.in(patience)
			p.current.probe(probeTries)
			return
		}
		m.fail(p)
	}
}

func (m *machine) stepSearch(p *peer, a *alarm) {
	if p.current.proven() || !m.active(p) || m.bestPath(p) != nil || !a.due(p.search.next) {
		return
	}
	if p.search.count == 0 {
		m.tryRelays(p, promotion)
	} else {
		m.tryEverything(p, promotion)
	}
	m.tryAt(p, m.self.hints(p.id), promotion)
	p.search.next = a.in(m.jitter(doubled(firstSearchGap, p.search.count, lastSearchGap)))
	p.search.count++
}

// tryEverything pings every way that has led to p, and asks the servers whether
// they still know us: the fault may be that our public address has changed.
func (m *machine) tryEverything(p *peer, tries int) {
	for _, s := range m.servers {
		s.nudge()
	}
	for _, pa := range p.paths {
		if pa.direct() && pa.replied > 0 && pa.tries == 0 {
			pa.probe(tries)
		}
	}
	m.tryRelays(p, tries)
}

func (m *machine) tryRelays(p *peer, tries int) {
	var nearest *path
	for _, s := range m.servers {
		if s.bound == nil {
			continue
		}
		pa := m.pathTo(p, route{relay: s})
		pa.probe(tries)
		if pa != nil && (nearest == nil || s.nearer(nearest.relay)) {
			nearest = pa
		}
	}
	if nearest == nil {
		return
	}
	// Where only TCP gets to the server, a direct path that has failed will not be back soon.
	blocked := p.current.direct() && !p.current.proven() && nearest.relay.byStream() && nearest.relay.working()
	if p.current == nil || blocked {
		m.useUnproven(p, nearest)
	}
}
