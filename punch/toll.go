package punch

import (
	"maps"
	"sync"
	"time"

	"tunneld/identity"
)

// How far ahead of its limit a relay may run. A sender that has had its share is stopped
// first, and Pings last, so that a full relay is not taken for a dead one.
const (
	greedyCredit = 100 * time.Millisecond
	fairCredit   = 250 * time.Millisecond
	pingCredit   = 300 * time.Millisecond
	// A relay cannot tell a true Ping from a false one. So a sender's are spared for one part
	// in pingParts of its share, which it may save up for pingSavings. The rest count as data.
	pingParts   = 4
	pingSavings = 4 * time.Second
)

// An account says when one sender's data and Pings will be within its share.
type account struct{ data, pings instant }

// A toll holds what is relayed to a limit, and shares that among the senders.
type toll struct {
	mu      sync.Mutex
	limit   int64   // bytes a second; 0 for none
	paidAt  instant // when all that has passed is within the limit
	senders map[identity.ID]account
	sweptAt instant
}

// SetRelayLimit bounds what this node passes on for others. 0 is no limit.
func (s *Socket) SetRelayLimit(bytesPerSecond int64) {
	t := &s.toll
	t.mu.Lock()
	defer t.mu.Unlock()
	t.limit, t.paidAt, t.senders = bytesPerSecond, 0, make(map[identity.ID]account)
}

// charge returns the frames that may pass, in the array of those given.
func (t *toll) charge(sender identity.ID, frames [][]byte, now instant) [][]byte {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.limit <= 0 {
		return frames
	}
	if now-t.sweptAt > time.Second {
		maps.DeleteFunc(t.senders, func(_ identity.ID, a account) bool { return a.data < t.sweptAt && a.pings < t.sweptAt })
		t.sweptAt = now
	}
	t.paidAt = max(t.paidAt, now)
	own := t.senders[sender]
	t.senders[sender] = own // it is among those who share
	paid := frames[:0]
	for _, frame := range frames {
		cost := time.Duration(int64(len(frame)) * int64(time.Second) / t.limit)
		if t.paidAt-now < own.spend(cost*time.Duration(len(t.senders)), isMessage(framed(frame)), now) {
			paid, t.paidAt = append(paid, frame), t.paidAt+cost
		}
	}
	t.senders[sender] = own
	return paid
}

// spend books a frame that takes so long at the sender's share, and returns the frame's credit.
func (a *account) spend(cost time.Duration, ping bool, now instant) time.Duration {
	if paidAt := max(a.pings, now) + cost*pingParts; ping && paidAt-now <= pingSavings {
		a.pings = paidAt
		return pingCredit
	}
	if a.data-now >= greedyCredit {
		return greedyCredit
	}
	a.data = max(a.data, now) + cost
	return fairCredit
}
