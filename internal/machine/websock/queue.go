package websock

import (
	"bytes"
	"cmp"
	"slices"
	"sync"
	"sync/atomic"

	"tunneld/internal/base/task"
	"tunneld/internal/wire"
)

const (
	maxQueued = 512 << 10 // bytes, over all flows
	maxFlows  = 256       // of relay frames
	quantum   = 16 << 10  // bytes that a flow earns in each turn
)

// A flowKey tells apart the traffic that shares a stream: Hellos, requests, and
// the relay frames of each peer.
type flowKey struct {
	kind wire.Type
	peer wire.Tag
}

func keyOf(batch []byte) flowKey {
	if peer, _, ok := wire.ParseRelay(batch); ok {
		return flowKey{wire.TypeRelay, peer}
	}
	if kind := wire.Type(batch[0]); kind == wire.TypeHello || kind == wire.TypeHelloBack {
		return flowKey{kind: kind}
	}
	return flowKey{}
}

type flow struct {
	key     flowKey
	records bytes.Buffer
	credit  int
}

// spareFlows lets a quiet stream hold no buffers, and a busy one allocate none.
var spareFlows = sync.Pool{New: func() any { return new(flow) }}

// A queue holds records, and shares the stream among flows by deficit round robin.
type queue struct {
	filled task.Signal // signalled by each push

	mu      sync.Mutex
	flows   []*flow // in the order of their turns; none is empty
	size    int
	dropped *atomic.Uint64 // datagrams
}

func newQueue() *queue { return &queue{filled: task.NewSignal(), dropped: new(atomic.Uint64)} }

func (q *queue) push(batch []byte, segment int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	key := keyOf(batch)
	i := slices.IndexFunc(q.flows, func(f *flow) bool { return f.key == key })
	if i < 0 {
		if key.kind == wire.TypeRelay && len(q.flows) >= maxFlows {
			q.countDrop(len(batch), segment)
			return
		}
		f := spareFlows.Get().(*flow)
		f.key, f.credit = key, quantum
		i, q.flows = len(q.flows), append(q.flows, f)
	}
	records := &q.flows[i].records
	records.Grow(recordHeader + len(batch))
	records.Write(appendRecord(records.AvailableBuffer(), batch, segment))
	for q.size += recordHeader + len(batch); q.size > maxQueued; {
		longest := slices.MaxFunc(q.flows, func(a, b *flow) int { return cmp.Compare(a.records.Len(), b.records.Len()) })
		q.countDrop(recordShape(q.take(longest)))
		q.retire(longest)
	}
	q.filled.Notify()
}

func (q *queue) countDrop(size, segment int) { q.dropped.Add(uint64((size + segment - 1) / segment)) }

// pop moves records to message until it is full or the queue is empty.
func (q *queue) pop(message []byte) []byte {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.flows) > 0 && len(message) < fullMessage {
		f := q.flows[0]
		if f.credit <= 0 {
			f.credit += quantum
			q.flows = append(slices.Delete(q.flows, 0, 1), f)
			continue
		}
		record := q.take(f)
		message, f.credit = append(message, record...), f.credit-len(record)
		q.retire(f)
	}
	return message
}

// take removes f's oldest record, which is valid until f is retired.
func (q *queue) take(f *flow) []byte {
	record := f.records.Next(recordSize(f.records.Bytes()))
	q.size -= len(record)
	return record
}

// retire forgets f if it is empty.
func (q *queue) retire(f *flow) {
	if f.records.Len() == 0 {
		q.flows = slices.DeleteFunc(q.flows, func(other *flow) bool { return other == f })
		spareFlows.Put(f)
	}
}
