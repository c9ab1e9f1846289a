package mux

import (
	"sync"

	"github.com/quic-go/quic-go"
)

const (
	// A stream's window doubles while its reader keeps up, and never shrinks. It is
	// all that the peer can leave unread there.
	firstStreamWindow = 64 << 10
	maxStreamWindow   = 2 << 20

	// linkGrowth is what the windows of a link's streams may grow by in all. None
	// grows past one growthShare of what is left, so latecomers get some too.
	linkGrowth  = 64 << 20
	growthShare = 16

	// maxUnread is the sum of a link's stream windows. QUIC renews the link's own
	// window when a quarter has been read, so they can never fill linkWindow, and
	// no stream waits for another.
	maxUnread      = maxLinkStreams*firstStreamWindow + linkGrowth
	maxLinkStreams = 2*MaxStreams + maxNotices
	linkWindow     = maxUnread * 3 / 2
)

// streamWindowLimit is what QUIC may grow a stream's window to. Where growth cannot
// be vetoed, every stream is held to an even share of maxUnread.
func streamWindowLimit() uint64 {
	if streamWindowHook == nil {
		return maxUnread / maxLinkStreams
	}
	return maxStreamWindow
}

// growth shares linkGrowth among a link's streams.
type growth struct {
	mu    sync.Mutex
	taken map[quic.StreamID]int64 // by each stream that has not ended
	total int64
}

// limit has q ask before its window grows. It must come before q has read much.
func (g *growth) limit(q *quic.Stream) {
	if streamWindowHook == nil {
		return
	}
	id := q.StreamID()
	g.mu.Lock()
	g.taken[id] = 0
	g.mu.Unlock()
	streamWindowHook.set(q, func(bytes int64) bool { return g.take(id, bytes) })
}

// take reports whether a window may double, which adds so many bytes.
func (g *growth) take(id quic.StreamID, bytes int64) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if _, open := g.taken[id]; !open || 2*bytes > (linkGrowth-g.total)/growthShare {
		return false
	}
	g.taken[id] += bytes
	g.total += bytes
	return true
}

// release takes back what a stream has grown by, once its unread data is discarded.
func (g *growth) release(id quic.StreamID) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.total -= g.taken[id]
	delete(g.taken, id)
}
