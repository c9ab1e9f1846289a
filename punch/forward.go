package punch

import (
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
