package rendezvous

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"tunneld/internal/base/task"
)

// stallAfter is a silence in which QUIC has backed off too far to wait for.
const stallAfter = 1500 * time.Millisecond

// A replyWait is a Client's wait for a handshake, or for the answer to a
// registration. It lasts through the pause that follows a timeout.
type replyWait struct {
	since atomic.Pointer[time.Time] // its start or the server's last packet; nil if there is no wait
}

func (s *replyWait) begin() { s.since.Store(new(time.Now())) }
func (s *replyWait) end()   { s.since.Store(nil) }

func (s *replyWait) heard() {
	if since := s.since.Load(); since != nil {
		s.since.CompareAndSwap(since, new(time.Now()))
	}
}

// stalls reports whether the present wait, if any, runs into a silence.
func (s *replyWait) stalls(ctx context.Context) bool {
	for since := s.since.Load(); since != nil; since = s.since.Load() {
		left := stallAfter - time.Since(*since)
		if left <= 0 {
			return true
		}
		if !task.Sleep(ctx, left) {
			break
		}
	}
	return false
}

func timedOut(err error) bool {
	failure, ok := errors.AsType[net.Error](err)
	return ok && failure.Timeout()
}

// awaitStall returns when an attempt has been left behind by loss that is now
// over, or when ctx ends. A server that is only slow loses nothing, and is waited for.
func (c *Client) awaitStall(ctx context.Context) {
	for {
		select {
		case <-c.config.Mended:
			if c.replyWait.stalls(ctx) {
				return
			}
		case <-ctx.Done():
			return
		}
	}
}
