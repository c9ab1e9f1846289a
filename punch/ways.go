package punch

import (
	"tunneld/internal/base/cow"
	"tunneld/internal/wire"
)

// A way is what the data path needs of a peer's current path.
type way struct {
	peer   *peer
	hop    hop
	header wire.Type // of the frames that wrap its datagrams; 0 if it is direct
	size   int       // the largest datagram that goes whole
	back   *path     // the one that the peer's data takes if it comes by hop; nil if unsure
}

func (w *way) relayed() bool { return w.header != 0 }

func (m *machine) wayTo(p *peer) (w way, ok bool) {
	pa := p.current
	if pa == nil {
		return w, false
	}
	w = way{peer: p, header: pa.header(), size: pa.mtu.size}
	if w.hop, ok = pa.firstHop(); ok && m.serverAt(w.hop) == pa.relay && (w.relayed() || m.byHop[w.hop] == pa) {
		w.back = pa
	}
	return w, ok
}

// An arrival is how a datagram came: by which hop, and through a relay from whom.
type arrival struct {
	hop     hop
	relayed bool
	tag     wire.Tag
}

func (w *way) arrival() arrival {
	if w.relayed() {
		return arrival{w.hop, true, wire.TagOf(w.peer.id)}
	}
	return arrival{hop: w.hop}
}

// ways are the current paths, which the data path reads without a lock. They are
// replaced, not changed.
type ways struct {
	to   *cow.Map[wire.Tag, *way]
	from *cow.Map[arrival, *way]
}

// publish brings the ways up to date with the machine. The caller holds s.mu.
func (s *Socket) publish() {
	m, old := s.machine, s.ways.Load()
	next := old
	set := func(p *peer, w *way) {
		if next == old {
			next = &ways{old.to.Clone(), old.from.Clone()}
		}
		if was := p.published; was != nil && next.from.Get(was.arrival()) == was {
			next.from.Delete(was.arrival())
		}
		if p.published = w; w == nil {
			next.to.Delete(wire.TagOf(p.id))
			return
		}
		if next.to.Put(wire.TagOf(p.id), w); w.back != nil {
			next.from.Put(w.arrival(), w)
		}
	}
	if m.rerouted {
		m.changed = append(m.changed, m.agenda...)
	}
	for _, p := range m.changed {
		switch w, ok := m.wayTo(p); {
		case ok && (p.published == nil || *p.published != w):
			set(p, new(w))
		case !ok && p.published != nil:
			set(p, nil)
		}
	}
	clear(m.changed)
	m.changed, m.rerouted = m.changed[:0], false
	s.ways.Store(next)
}
