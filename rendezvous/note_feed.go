package rendezvous

import (
	"slices"
	"sync"
	"time"
)

// A noteFeed keeps a node that registered by note up to date. It has no goroutine: the
// session's announce loop pushes it. Each message holds all that the node has not
// acknowledged, so any one of them will do.
type noteFeed struct {
	*registration
	participant *participant
	exchange    uint64

	mu           sync.Mutex // taken before Server.mu
	preface      []byte     // the replies from before the node was admitted, until acknowledged
	acknowledged progress
	unanswered   []sentMessage // earliest first
	gap          time.Duration
	repeat       *time.Timer
	finished     bool // the node has acknowledged the last message that there will be
}

// A sentMessage is where a node stands once it has that message.
type sentMessage struct {
	serial uint64
	progress
	last bool
}

// push sends what the node lacks, if anything. It returns the cost, in datagrams.
func (f *noteFeed) push() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.finished || !f.current() {
		return 0
	}
	d := &draft{slices.Clip(f.preface)}
	f.out, f.progress = d, f.acknowledged
	if n := len(f.unanswered); n > 0 && f.unanswered[n-1].info != f.info {
		f.info = nil // the node may have either, so it is told afresh
	}
	err := f.report(f.participant)
	if err != nil {
		err = f.end(err)
	}
	f.out = nil
	if err == nil && len(d.replies) == 0 && len(f.unanswered) == 0 {
		return 0
	}
	m := f.server.message(f.binding, f.exchange, d, err)
	m.Confirm = true
	f.await(sentMessage{m.Serial, f.progress, err != nil})
	if n := f.server.sendMessage(f.binding, m); !m.TooLarge {
		return n
	}
	return announceBatch // the node will dial
}

func (f *noteFeed) current() bool {
	f.server.mu.RLock()
	defer f.server.mu.RUnlock()
	return f.binding.notes.feed == f && f.binding.ctx.Err() == nil
}

// await sees to it that m is repeated. A repeat queues behind the session's other
// news, so a server that is behind gets to its acknowledgements first.
func (f *noteFeed) await(m sentMessage) {
	f.unanswered = append(f.unanswered[max(0, len(f.unanswered)+1-maxUnanswered):], m)
	f.gap = nextRepeat(f.gap)
	if f.repeat != nil {
		f.repeat.Reset(f.gap)
		return
	}
	f.repeat = time.AfterFunc(f.gap, func() {
		f.server.mu.Lock()
		defer f.server.mu.Unlock()
		f.session.outdate(f.participant)
	})
}

func (f *noteFeed) acknowledge(serial uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	i := slices.IndexFunc(f.unanswered, func(m sentMessage) bool { return m.serial == serial })
	if i < 0 {
		return
	}
	f.acknowledged, f.finished = f.unanswered[i].progress, f.unanswered[i].last
	f.preface, f.gap = nil, 0
	if f.unanswered = f.unanswered[i+1:]; len(f.unanswered) == 0 {
		f.unanswered = nil
		f.repeat.Stop()
	}
}
