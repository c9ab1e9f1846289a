package punch

import (
	"sync"

	"tunneld/identity"
	"tunneld/internal/base/tally"
	"tunneld/internal/machine/underlay"
	"tunneld/internal/wire"
)

// A way is what the data path needs of a peer's current path.
type way struct {
	peer    *peer
	hop     hop
	relayed bool
	size    int // the largest datagram that goes whole
}

func (p *peer) way() (way, bool) {
	if p == nil || p.current == nil {
		return way{}, false
	}
	to, ok := p.current.firstHop()
	return way{p, to, p.current.relay != nil, p.current.mtu.size}, ok
}

// Send sends datagrams to a peer by the best path. It borrows them, and does not
// wait for a path: the latest few are kept until there is one.
func (s *Socket) Send(to identity.ID, datagrams [][]byte) {
	s.mu.RLock()
	w, ok := s.machine.peers[to].way()
	s.mu.RUnlock()
	if !ok {
		s.sendLater(to, datagrams)
		return
	}
	s.noteData(w.peer)
	s.write(w, datagrams)
}

func (s *Socket) sendLater(to identity.ID, datagrams [][]byte) {
	s.withPeer(to, func(m *machine, p *peer) {
		m.want(p)
		m.keep(p, datagrams)
	})
}

// noteData tells the machine that data is moving, unless it knows.
func (s *Socket) noteData(p *peer) {
	if !p.flow.watched.Load() {
		s.do(func(m *machine) { m.dataMoved(p) })
	}
}

func (s *Socket) write(w way, datagrams [][]byte) {
	conn := s.sockets.get(w.hop.socket)
	if conn == nil {
		s.config.Counters.Drop(tally.NoPath, len(datagrams))
		return
	}
	s.config.Counters.Path(w.relayed).Tx.AddAll(datagrams)
	b := batches.Get().(*batch)
	b.conn, b.way, b.counters = conn, w, s.config.Counters
	largest := 0
	for _, d := range datagrams {
		largest = max(largest, len(d))
		if len(d) <= w.size {
			copy(b.frame(len(d)), d)
		} else if len(d) <= maxDatagram {
			b.split(d)
		}
	}
	b.flush()
	b.conn, b.way, b.counters = nil, way{}, nil
	batches.Put(b)

	if flow := &w.peer.flow; largest > safeSize-wire.RelayHeaderSize && !flow.bulky.Load() {
		flow.bulky.Store(true)
		flow.watched.Store(false) // so that the next datagram wakes the machine
	}
}

var batches = sync.Pool{New: func() any { return new(batch) }}

// A batch gathers frames of one size for a single write.
type batch struct {
	conn     underlay.Conn
	way      way
	counters *tally.Counters
	used     int
	segment  int
	buffer   [underlay.MaxBatch]byte
}

// frame returns room for a datagram, after the relay's header if it needs one.
func (b *batch) frame(size int) []byte {
	header := 0
	if b.way.relayed {
		header = wire.RelayHeaderSize
	}
	size += header
	if b.used > 0 && (size > b.segment || b.used%b.segment != 0 ||
		b.used+size > len(b.buffer) || b.used == underlay.MaxSegments*b.segment) {
		b.flush()
	}
	if b.used == 0 {
		b.segment = size
	}
	frame := b.buffer[b.used : b.used+size]
	b.used += size
	if b.way.relayed {
		wire.AppendRelayHeader(frame[:0], wire.TagOf(b.way.peer.id))
	}
	return frame[header:]
}

func (b *batch) split(datagram []byte) {
	id := b.way.peer.flow.fragments.lastID.Add(1)
	count := ceilDiv(len(datagram), b.way.size-fragmentHeader)
	if count > maxPieces/4 {
		b.flush() // so that its pieces leave, and arrive, in one batch
	}
	for index := range count {
		putFragment(b.frame(fragmentHeader+ceilDiv(len(datagram), count)), datagram, id, index, count)
	}
}

func (b *batch) flush() {
	if b.used > 0 {
		if b.conn.Write(b.buffer[:b.used], b.segment, b.way.hop.addr) != nil { // a loss like any other
			b.counters.Drop(tally.SendFailed, ceilDiv(b.used, b.segment))
		}
		b.used = 0
	}
}
