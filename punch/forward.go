package punch

import (
	"maps"
	"sync"
	"time"

	"tunneld/identity"
	"tunneld/internal/base/tally"
	"tunneld/internal/wire"
)

// A transit is a run of frames that this node relays from one peer to another.
type transit struct {
	to     wire.Tag
	frames [][]byte
}

// forward takes a frame that a peer wants passed on.
func (r *receiver) forward(frame []byte) {
	frame[0] = byte(wire.TypeRelay) // as the receiver will see it
	to, _, ok := wire.ParseRelay(frame)
	if !ok {
		r.drop(tally.BadDatagram)
		return
	}
	if to != r.transit.to {
		r.passOn()
	}
	r.transit = transit{to, append(r.transit.frames, frame)}
}

// passOn sends the transit from where it lies, with the sender's tag in place of the receiver's.
func (r *receiver) passOn() {
	frames, counters := r.transit.frames, r.config.Counters
	if r.transit.frames = frames[:0]; len(frames) == 0 {
		return
	}
	from, to := r.directPathBy(r.from), r.ways.Load().to.Get(r.transit.to)
	switch {
	case from == nil:
		r.junk = min(r.junk+len(frames), maxJunk)
		counters.Drop(tally.UnknownSender, len(frames))
		return
	case to == nil || to.relayed():
		counters.Drop(tally.UnknownReceiver, len(frames))
		return
	case r.config.Relays == nil || to.peer == from.peer || !r.config.Relays(from.peer.id, to.peer.id):
		counters.Drop(tally.NotAllowed, len(frames))
		return
	}
	now, sender := r.now(), wire.TagOf(from.peer.id)
	paid := r.toll.charge(from.peer.id, frames, now)
	counters.Drop(tally.RateLimit, len(frames)-len(paid))
	counters.Relayed.AddAll(paid)
	if b := r.beginBatch(*to); b != nil {
		for _, frame := range paid {
			copy(frame[1:], sender[:])
			b.lend(frame)
		}
		b.end()
	}
	if len(paid) > 0 && !isMessage(framed(paid[0])) {
		from.heard.Store(int64(now))
		r.noteData(from.peer)
		r.noteData(to.peer)
	}
}

func (r *receiver) directPathBy(h hop) *path {
	if w := r.ways.Load().from.Get(arrival{hop: h}); w != nil {
		return w.back
	}
	r.mu.RLock()
	defer r.mu.RUnlock()
	if pa := r.machine.byHop[h]; pa != nil && pa.replied > 0 { // else a replayed Ping may have made it
		return pa
	}
	return nil
}

func framed(frame []byte) wire.Type { return wire.Type(frame[wire.RelayHeaderSize]) }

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
