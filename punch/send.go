package punch

import (
	"sync"

	"tunneld/identity"
	"tunneld/internal/base/tally"
	"tunneld/internal/machine/underlay"
	"tunneld/internal/wire"
)

// Send sends datagrams to a peer by the best path. It borrows them, and does not
// wait for a path: the latest few are kept until there is one. Datagrams that lie
// end to end in one array take a direct path without being copied.
func (s *Socket) Send(to identity.ID, datagrams [][]byte) {
	w := s.ways.Load().to.Get(wire.TagOf(to))
	if w == nil {
		s.sendLater(to, datagrams)
		return
	}
	s.write(*w, datagrams)
	s.noteData(w.peer)
}

// Fit returns the size of the largest datagram, up to size, that Send takes to a peer
// whole. It splits a larger one. If the path may carry more than is known, it is measured.
func (s *Socket) Fit(peer identity.ID, size int) int {
	w := s.ways.Load().to.Get(wire.TagOf(peer))
	if w == nil {
		return min(size, safeSize-wire.RelayHeaderSize)
	}
	w.peer.flow.noteSize(size)
	return min(size, w.size)
}

func (s *Socket) sendLater(to identity.ID, datagrams [][]byte) {
	s.withPeer(to, func(m *machine, p *peer) {
		m.want(p)
		m.keep(p, datagrams)
	})
}

// noteData tells the machine that data is moving, unless it knows. It does not wait.
func (s *Socket) noteData(p *peer) {
	if p.flow.watched.Load() || p.flow.watched.Swap(true) {
		return
	}
	select {
	case s.moved <- p:
	default:
		p.flow.watched.Store(false) // so that the next datagram tries again
	}
}

func (f *flow) noteSize(datagram int) {
	if datagram > safeSize-wire.RelayHeaderSize && !f.bulky.Load() {
		f.bulky.Store(true)
		f.watched.Store(false) // so that noteData wakes the machine
	}
}

func (s *Socket) write(w way, datagrams [][]byte) {
	b := s.beginBatch(w)
	if b == nil {
		s.config.Counters.Drop(tally.NoPath, len(datagrams))
		return
	}
	w.peer.flow.count(&s.config.Counters.Path(w.relayed()).Tx, datagrams)
	for _, d := range datagrams {
		w.peer.flow.noteSize(len(d))
		switch {
		case len(d) > maxDatagram:
			s.config.Counters.Drop(tally.SendFailed, 1)
		case len(d) > w.size:
			b.split(d)
		case w.relayed():
			copy(b.frame(len(d)), d)
		case len(d) > 0:
			b.lend(d)
		}
	}
	b.end()
}

// count adds datagrams to the peer's own figure, and to a total.
func (f *flow) count(total *tally.Flow, datagrams [][]byte) {
	f.moved.Add(uint64(total.AddAll(datagrams)))
}

// beginBatch returns nil if w's socket has closed.
func (s *Socket) beginBatch(w way) *batch {
	conn := s.sockets.get(w.hop.socket)
	if conn == nil {
		return nil
	}
	b := batches.Get().(*batch)
	b.conn, b.way, b.counters = conn, w, s.config.Counters
	return b
}

func (b *batch) end() {
	b.flush()
	b.conn, b.way, b.counters = nil, way{}, nil
	batches.Put(b)
}

var batches = sync.Pool{New: func() any { return new(batch) }}

// A batch gathers frames of one size for a single write.
type batch struct {
	conn     underlay.Conn
	way      way
	counters *tally.Counters
	frames   []byte // in buffer, unless they are lent
	lent     bool
	segment  int
	buffer   []byte
}

// makeRoom flushes the batch unless it can take a frame of that size.
func (b *batch) makeRoom(size int) {
	if used := len(b.frames); used > 0 && (size > b.segment || used%b.segment != 0 ||
		used+size > underlay.MaxBatch || used == underlay.MaxSegments*b.segment) {
		b.flush()
	}
	if len(b.frames) == 0 {
		b.segment = size
	}
}

// lend adds a datagram, and copies it unless it lies right after the others.
func (b *batch) lend(datagram []byte) {
	b.makeRoom(len(datagram))
	switch used, end := len(b.frames), len(b.frames)+len(datagram); {
	case used == 0:
		b.frames, b.lent = datagram, true
	case b.lent && cap(b.frames) >= end && &b.frames[:end][used] == &datagram[0]:
		b.frames = b.frames[:end]
	default:
		copy(b.frame(len(datagram)), datagram)
	}
}

// frame returns room for a datagram, after the relay's header if it needs one.
func (b *batch) frame(size int) []byte {
	header := 0
	if b.way.relayed() {
		header = wire.RelayHeaderSize
	}
	b.makeRoom(header + size)
	if b.buffer == nil {
		b.buffer = make([]byte, underlay.MaxBatch)
	}
	used := len(b.frames)
	if b.lent {
		copy(b.buffer, b.frames)
	}
	b.frames, b.lent = b.buffer[:used+header+size], false
	if b.way.relayed() {
		wire.AppendRelayHeader(b.frames[:used], wire.TagOf(b.way.peer.id))
		b.frames[used] = byte(b.way.header)
	}
	return b.frames[used+header:]
}

func (b *batch) split(datagram []byte) {
	id := b.way.peer.flow.fragments.lastID.Add(1)
	count := ceilDiv(len(datagram), b.way.size-fragmentHeader)
	for index := range count {
		putFragment(b.frame(fragmentHeader+ceilDiv(len(datagram), count)), datagram, id, index, count)
	}
}

func (b *batch) flush() {
	if len(b.frames) > 0 && b.conn.Write(b.frames, b.segment, b.way.hop.addr) != nil { // a loss like any other
		b.counters.Drop(tally.SendFailed, ceilDiv(len(b.frames), b.segment))
	}
	b.frames, b.lent = nil, false
}
