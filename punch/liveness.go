package punch

import (
	"slices"
	"time"
)

const (
	// A path that has carried data and then falls silent for quiet is pinged.
	// It is dead when patience passes without a reply.
	quiet    = 150 * time.Millisecond
	patience = 600 * time.Millisecond
	// patienceAfterMove applies just after the machine's network has changed.
	patienceAfterMove = 250 * time.Millisecond
	// If that Ping is late by lateMargin, urgentPings follow it urgentGap apart. When another
	// path answers and none of these is answered, traffic moves without waiting out patience.
	lateMargin  = 25 * time.Millisecond
	urgentPings = 8
	urgentGap   = 15 * time.Millisecond
	// A path that loses several of them, or is back within falseAlarm of failing, is lossy
	// and not dead. Its peer is then not hurried for shakyLife.
	falseAlarm = 2 * time.Second
	shakyLife  = 2 * time.Minute
	// A path whose Pings are lost is kept while its data is no older than dataGap.
	dataGap = 250 * time.Millisecond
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
	volleyEnds  instant // the last urgent Ping leaves; 0 if none has
}

// overdue reports whether several urgent Pings had left before the one asked then.
func (c *check) overdue(asked instant) bool {
	return c.volleyEnds > 0 && asked > c.volleyEnds-(urgentPings-2)*urgentGap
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
	wait := max(patience+2*(rtt-p.current.baseRTT), 3*rtt) // a queue that has begun may go on growing
	if p.check.deadAt == 0 || m.now+wait < p.check.deadAt {
		p.check.deadAt, p.check.tryOthersAt = m.now+wait, m.now+min(wait/2, rtt+max(rtt/4, lateMargin))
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
		if c.firstData > 0 {
			c.volleyEnds = m.now + (urgentPings-1)*urgentGap
			p.current.probe(urgentPings + probeTries)
			m.emit(faltered{p.id})
		}
	}
	// Behind a full queue Pings are late or lost, but data still comes.
	flowing := m.now-instant(p.current.heard.Load()) < dataGap
	if !flowing && m.outrun(p, a) {
		m.fail(p)
		p.current.probe(probeTries)
		return
	}
	if a.due(c.deadAt) {
		if flowing && m.now-c.lastAnswer < 2*keepAlive {
			c.deadAt = a.in(patience)
			p.current.probe(probeTries)
			return
		}
		m.fail(p)
	}
}

// outrun reports whether another path has answered, and the urgent Pings would have been
// answered too, even from behind a queue that both paths share.
func (m *machine) outrun(p *peer, a *alarm) bool {
	c, rtt := &p.check, max(p.current.rtt, p.current.lastRTT)
	if c.volleyEnds == 0 || m.now < p.shakyUntil {
		return false
	}
	return slices.ContainsFunc(p.paths, func(pa *path) bool {
		answered := pa != p.current && pa.proven() && pa.replied > c.volleyEnds-urgentPings*urgentGap
		return answered && a.due(c.volleyEnds+max(rtt, pa.lastRTT-p.current.baseRTT)+urgentGap)
	})
}

// searchAfresh ends the back-off of the search for p.
func (m *machine) searchAfresh(p *peer) {
	m.wake(p)
	p.search = search{}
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
	slowest := lastSearchGap
	if !m.inUse(p) { // a relay that is off
		slowest = keepAlive
	}
	p.search.next = a.in(m.jitter(doubled(firstSearchGap, p.search.count, slowest)))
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
	m.doubtRelays(p)
	m.tryRelays(p, tries)
}

// retryRelays repeats the Pings that left before a server knew where we are.
func (m *machine) retryRelays() {
	for _, p := range m.peers {
		if p.check.interrupted() {
			m.wake(p)
			m.tryRelays(p, probeTries)
		}
	}
}

func (m *machine) tryRelays(p *peer, tries int) {
	m.tryRelayMembers(p, tries)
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
