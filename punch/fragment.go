package punch

import (
	"encoding/binary"
	"math/bits"
	"sync"
	"sync/atomic"

	"tunneld/internal/base/tally"
	"tunneld/internal/wire"
)

const (
	// A fragment is
	//
	//	type | id (4) | whole size (2) | index | count | piece
	//
	// All pieces of a datagram have one size, the last by padding, so that they
	// fill GSO batches.
	fragmentHeader = 9
	maxPieces      = 64
	// maxDatagram is the largest datagram that is sent or put together.
	maxDatagram = 1<<16 - 1
	// So many of a peer's datagrams may be incomplete at once: those of up to
	// smallDatagram bytes, and larger ones.
	smallPartials, largePartials = 32, 4
	smallDatagram                = 2048
)

// fragments numbers the datagrams that we split for a peer, and joins the peer's.
type fragments struct {
	lastID atomic.Uint32

	mu    sync.Mutex
	slots *[smallPartials + largePartials]partial
}

type partial struct {
	id    uint32
	count int
	have  uint64  // a bit for each piece
	data  *buffer // nil while the slot is free
}

// A buffer holds a datagram that came in pieces.
type buffer struct{ bytes []byte }

var smallBuffers, largeBuffers = bufferPool(smallDatagram), bufferPool(maxDatagram)

func bufferPool(size int) *sync.Pool {
	return &sync.Pool{New: func() any { return &buffer{make([]byte, size)} }}
}

func poolFor(size int) *sync.Pool {
	if size <= smallDatagram {
		return smallBuffers
	}
	return largeBuffers
}

func (b *buffer) free() { poolFor(cap(b.bytes)).Put(b) }

func ceilDiv(a, b int) int { return (a + b - 1) / b }

// putFragment fills frame, which has room for the header and one piece.
func putFragment(frame, datagram []byte, id uint32, index, count int) {
	frame[0] = byte(wire.TypeFragment)
	binary.BigEndian.PutUint32(frame[1:], id)
	binary.BigEndian.PutUint16(frame[5:], uint16(len(datagram)))
	frame[7], frame[8] = byte(index), byte(count)
	piece := frame[fragmentHeader:]
	clear(piece[copy(piece, datagram[index*len(piece):]):])
}

// join takes a fragment, and returns the datagram that it completes, or nil. The
// caller frees it.
func (f *fragments) join(frame []byte, counters *tally.Counters) *buffer {
	if len(frame) <= fragmentHeader {
		counters.Drop(tally.BadDatagram, 1)
		return nil
	}
	id, size := binary.BigEndian.Uint32(frame[1:]), int(binary.BigEndian.Uint16(frame[5:]))
	index, count, piece := int(frame[7]), int(frame[8]), frame[fragmentHeader:]
	if count > maxPieces || index >= count || len(piece) != ceilDiv(size, count) || index*len(piece) >= size {
		counters.Drop(tally.BadDatagram, 1)
		return nil
	}

	f.mu.Lock()
	defer f.mu.Unlock()
	if f.slots == nil {
		f.slots = new([smallPartials + largePartials]partial)
	}
	slot := &f.slots[id%smallPartials]
	if size > smallDatagram {
		slot = &f.slots[smallPartials+id%largePartials]
	}
	if slot.data == nil {
		*slot = partial{data: poolFor(size).Get().(*buffer)}
	}
	if slot.id != id || slot.count != count || len(slot.data.bytes) != size {
		if slot.have != 0 {
			counters.Drop(tally.Incomplete, 1)
		}
		slot.id, slot.count, slot.have, slot.data.bytes = id, count, 0, slot.data.bytes[:size]
	}
	copy(slot.data.bytes[index*len(piece):], piece)
	if slot.have |= 1 << index; bits.OnesCount64(slot.have) < count {
		return nil
	}
	whole := slot.data
	slot.data = nil
	return whole
}
