package rendezvous

import (
	"time"

	"tunneld/internal/base/tally"
	"tunneld/internal/machine/underlay"
	"tunneld/internal/wire"
)

// relay forwards, in one write, the frames at the start of batch that have the
// same receiver. It returns how many bytes it used or dropped.
func (s *Server) relay(batch []byte, segment int, from route) int {
	to, n := leadingRun(batch, segment)
	if n == 0 {
		s.counters.Drop(tally.BadFrame, 1)
		return min(segment, len(batch))
	}
	frames := (n + segment - 1) / segment
	sender, way, why := s.relayRoute(from, to, n)
	if way.via == nil {
		s.counters.Drop(why, frames)
		return n
	}
	for i := 0; i < n; i += segment {
		copy(batch[i+1:], sender[:])
	}
	if way.via.Write(batch[:n], segment, way.addr) != nil {
		s.counters.Drop(tally.RelaySendFailed, frames)
	} else {
		s.counters.Relayed.Add(frames, n)
	}
	return n
}

// leadingRun measures the frames at the start of batch that share a tag and
// fit in one write.
func leadingRun(batch []byte, segment int) (to wire.Tag, n int) {
	for count := 0; count < underlay.MaxSegments && n < len(batch); count++ {
		end := min(n+segment, len(batch))
		tag, _, ok := wire.ParseRelay(batch[n:end])
		if !ok || end > underlay.MaxBatch || count > 0 && tag != to {
			break
		}
		to, n = tag, end
	}
	return to, n
}

// relayRoute returns the way to the receiver, or a zero route and why there is none.
func (s *Server) relayRoute(from route, to wire.Tag, size int) (sender wire.Tag, way route, why tally.Reason) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	b := s.bindings.at(from)
	if b == nil || b.participant == nil {
		return sender, way, tally.UnboundSender
	}
	receiver := b.participant.session.participants[to]
	switch {
	case receiver == nil:
		return sender, way, tally.UnknownReceiver
	case !b.participant.mayReach(receiver):
		return sender, way, tally.NotAllowed
	case !b.participant.affords(receiver, size):
		return sender, way, tally.RateLimit
	}
	return wire.TagOf(b.node.id), receiver.binding.route, 0
}

// mayReach lets members reach each other unless the policy parts them, and a visitor only talk with admins.
func (pt *participant) mayReach(to *participant) bool {
	return pt.admin || to.admin ||
		pt.member() && to.member() && !pt.session.roster.isolation.Parts(pt.binding.node.id, to.binding.node.id)
}

// affords charges members within any relay limit, and a visitor's talk with an
// admin to the visitor.
func (pt *participant) affords(to *participant, size int) bool {
	switch {
	case pt.member() && to.member():
		limit := pt.binding.node.relayed
		return limit == nil || limit.AllowN(time.Now(), size)
	case pt.admin:
		return to.visit.bytes.AllowN(time.Now(), size)
	}
	return pt.visit.bytes.AllowN(time.Now(), size)
}
