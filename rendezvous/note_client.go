package rendezvous

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"tunneld/internal/wire/pb"
)

const (
	// queuedMessages may wait for a node that is busy with an earlier one.
	queuedMessages = 8
	// After so many messages that came only in part, QUIC is the better carrier.
	maxBroken = 2
)

var errGoodbye = errors.New("the rendezvous is stopping")

// noteCounter is the process's, because a binding can outlast a Client whose goodbye is lost.
var noteCounter atomic.Uint64

// A noteLine is the node's end of a binding's notes.
type noteLine struct {
	in, out noteKey
	write   func(datagram []byte)

	mu        sync.Mutex // also over its exchanges
	exchanges map[uint64]*noteExchange
}

// A noteExchange is one request, which is repeated until it is closed or the
// server has taken over the repeating, and all that follows from it.
type noteExchange struct {
	line    *noteLine
	replies chan []news

	request *pb.NodeNote
	gap     time.Duration
	repeat  *time.Timer // nil once it is not needed
	serial  uint64      // of the latest message
	parts   [][]byte    // of that message, while some are missing
	broken  int
}

func newNoteLine(helloKey [32]byte, binding uint64, write func([]byte)) *noteLine {
	return &noteLine{
		in: newNoteKey(helloKey, binding, serverNotePurpose), out: newNoteKey(helloKey, binding, nodeNotePurpose),
		write: write, exchanges: make(map[uint64]*noteExchange),
	}
}

// fits reports whether a request leaves room for its counter and exchange.
func fits(note *pb.NodeNote) bool { return proto.Size(note) <= noteRoom-20 }

// send needs l.mu, which keeps the counters in order.
func (l *noteLine) send(note *pb.NodeNote) {
	note.Counter = noteCounter.Add(1)
	l.write(l.out.seal(note))
}

func (l *noteLine) sayGoodbye() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.send(&pb.NodeNote{Goodbye: true})
}

// begin sends a request. For a server that takes no notes, l is nil and any is too large.
func (l *noteLine) begin(request *pb.NodeNote) (*noteExchange, error) {
	if l == nil || !fits(request) {
		return nil, errTooLarge
	}
	request.Exchange = rand.Uint64()
	x := &noteExchange{line: l, request: request, replies: make(chan []news, queuedMessages), gap: nextRepeat(0)}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.exchanges[request.Exchange] = x
	x.repeat = time.AfterFunc(x.gap, x.resend)
	l.send(request)
	return x, nil
}

func (x *noteExchange) resend() {
	x.line.mu.Lock()
	defer x.line.mu.Unlock()
	if x.repeat != nil {
		x.gap = nextRepeat(x.gap)
		x.repeat.Reset(x.gap)
		x.line.send(x.request)
	}
}

// settle stops the repeats. The caller holds the line's lock.
func (x *noteExchange) settle() {
	if x.repeat != nil {
		x.repeat.Stop()
		x.repeat = nil
	}
}

func (x *noteExchange) close() {
	x.line.mu.Lock()
	defer x.line.mu.Unlock()
	x.settle()
	delete(x.line.exchanges, x.request.Exchange)
}

func (l *noteLine) receive(datagram []byte) {
	note := new(pb.ServerNote)
	if !l.in.open(datagram, note) {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	x := l.exchanges[note.Exchange]
	switch {
	case x != nil && x.take(note) && note.Confirm:
		x.settle()
		l.send(&pb.NodeNote{Exchange: note.Exchange, Received: note.Serial})
	case x == nil && note.Confirm && note.Part == 0:
		l.send(&pb.NodeNote{Exchange: note.Exchange, Closed: true})
	}
}

// take reports whether note completed a message, which is now queued.
func (x *noteExchange) take(note *pb.ServerNote) bool {
	replies, whole := x.assemble(note)
	var all []news
	switch {
	case x.broken >= maxBroken || whole && note.TooLarge:
		all = []news{{err: errTooLarge}}
	case !whole:
		return false
	case note.Goodbye:
		all = []news{{err: errGoodbye}}
	case len(replies) == 0 && x.repeat != nil: // the server has the request, and will answer when it can
		x.repeat.Reset(uploadTurn + rand.N(lastRepeat))
	default:
		all = readReplies(replies)
	}
	select {
	case x.replies <- all:
		return whole
	default:
		return false
	}
}

// assemble returns the message that note completes. Each is returned once, and none
// after a later one.
func (x *noteExchange) assemble(note *pb.ServerNote) (replies []byte, whole bool) {
	if note.Serial > x.serial && note.LastPart < maxParts {
		if x.parts != nil {
			x.broken++
		}
		x.serial, x.parts = note.Serial, make([][]byte, note.LastPart+1)
	}
	if note.Serial != x.serial || uint64(note.Part) >= uint64(len(x.parts)) {
		return nil, false
	}
	x.parts[note.Part] = append([]byte{}, note.Replies...)
	if slices.ContainsFunc(x.parts, func(part []byte) bool { return part == nil }) {
		return nil, false
	}
	replies = bytes.Join(x.parts, nil)
	x.parts, x.broken = nil, 0
	return replies, true
}
