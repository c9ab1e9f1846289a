package punch

import (
	"encoding/binary"
	"math/bits"
	"slices"
	"sync"
	"sync/atomic"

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
	maxDatagram = 9216
	// partials is how many of a peer's datagrams may be incomplete at once.
	partials = 32
)

// fragments numbers the datagrams that we split for a peer, and joins the peer's.
type fragments struct {
	lastID atomic.Uint32

	mu    sync.Mutex
	slots *[partials]partial
}

type partial struct {
	id    uint32
	count int
	have  uint64 // a bit for each piece
	data  []byte
}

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

// join takes a fragment. If that completes a datagram, it is appended to out.
func (f *fragments) join(out, frame []byte) []byte {
	if len(frame) <= fragmentHeader {
		return out
	}
	id, size := binary.BigEndian.Uint32(frame[1:]), int(binary.BigEndian.Uint16(frame[5:]))
	index, count, piece := int(frame[7]), int(frame[8]), frame[fragmentHeader:]
	if size > maxDatagram || count > maxPieces || index >= count ||
		len(piece) != ceilDiv(size, count) || index*len(piece) >= size {
		return out
	}

	f.mu.Lock()
	defer f.mu.Unlock()
	if f.slots == nil {
		f.slots = new([partials]partial)
	}
	slot := &f.slots[id%partials]
	if slot.id != id || slot.count != count || len(slot.data) != size {
		*slot = partial{id: id, count: count, data: slices.Grow(slot.data[:0], size)[:size]}
	}
	copy(slot.data[index*len(piece):], piece)
	if slot.have |= 1 << index; bits.OnesCount64(slot.have) < count {
		return out
	}
	slot.have = 0
	return append(out, slot.data...)
}
