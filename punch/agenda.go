package punch

import "container/heap"

// An agenda is a heap of the peers, by when each has work. So an event costs the
// same with thousands of peers as with a few.
type agenda []*peer

func (a agenda) Len() int           { return len(a) }
func (a agenda) Less(i, j int) bool { return a[i].due < a[j].due }

func (a agenda) Swap(i, j int) {
	a[i], a[j] = a[j], a[i]
	a[i].slot, a[j].slot = i, j
}

func (a *agenda) Push(x any) {
	p := x.(*peer)
	p.slot, *a = len(*a), append(*a, p)
}

func (a *agenda) Pop() any {
	last := len(*a) - 1
	p := (*a)[last]
	(*a)[last], *a = nil, (*a)[:last]
	return p
}

// wake has p stepped before the machine next rests.
func (m *machine) wake(p *peer) { m.schedule(p, 0) }

func (m *machine) schedule(p *peer, due instant) {
	if m.peers[p.id] == p { // else it has been forgotten
		p.due = due
		heap.Fix(&m.agenda, p.slot)
	}
}

func (m *machine) stepPeers(all *alarm) {
	for len(m.agenda) > 0 && all.due(m.agenda[0].due) {
		p, own := m.agenda[0], alarm{m.now, never}
		m.stepPeer(p, &own)
		m.schedule(p, own.next)
		m.changed = append(m.changed, p)
	}
}
