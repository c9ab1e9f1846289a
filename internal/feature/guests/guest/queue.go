package guest

import (
	"bytes"
	"encoding/binary"
	"sync"
)

const (
	maxQueued  = 1 << 20 // bytes
	lengthSize = 2
)

// A queue holds copies of packets, on their way from one WireGuard device to
// the other. Nothing waits on it, so neither device can stall the other.
type queue struct {
	filled func() // called when the queue stops being empty

	mu      sync.Mutex
	packets bytes.Buffer // each after its length
}

// put reports whether there was room.
func (q *queue) put(packet []byte) bool {
	q.mu.Lock()
	before := q.packets.Len()
	fits := before+lengthSize+len(packet) <= maxQueued
	if fits {
		q.packets.Write(binary.BigEndian.AppendUint16(make([]byte, 0, lengthSize), uint16(len(packet))))
		q.packets.Write(packet)
	}
	q.mu.Unlock()
	if before == 0 {
		q.filled()
	}
	return fits
}

// take moves the oldest packets to bufs, and returns how many.
func (q *queue) take(bufs [][]byte, sizes []int, offset int) (n int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for ; n < len(bufs) && q.packets.Len() > 0; n++ {
		size := binary.BigEndian.Uint16(q.packets.Next(lengthSize))
		sizes[n] = copy(bufs[n][offset:], q.packets.Next(int(size)))
	}
	return n
}
