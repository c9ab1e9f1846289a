package rendezvous

import (
	"time"

	"tunneld/internal/underlay"
	"tunneld/internal/wire"
)

// relay forwards, in one write, the frames at the start of batch that have the
// same receiver. It returns how many bytes it used or dropped.
func (s *Server) relay(batch []byte, segment int, from route) int {
	to, n := leadingRun(batch, segment)
	if n == 0 {
		return min(segment, len(batch))
	}
	sender, way, ok := s.relayRoute(from, to, n)
	if ok {
		for i := 0; i < n; i += segment {
			copy(batch[i+1:], sender[:])
		}
		_ = way.via.Write(batch[:n], segment, way.addr) // an error is a lost batch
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

func (s *Server) relayRoute(from route, to wire.Tag, size int) (sender wire.Tag, way route, ok bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	b := s.bindings.byRoute[from]
	if b == nil {
		b = s.bindings.byFormer[from]
	}
	if b == nil || b.seat == nil {
		return sender, way, false
	}
	receiver := b.seat.session.seats[to]
	if receiver == nil || !b.seat.mayRelay(receiver, size) {
		return sender, way, false
	}
	return wire.TagOf(b.node.id), receiver.binding.route, true
}

// mayRelay lets members reach each other within any relay limit, and a visitor
// only talk with the host, at a limited rate.
func (st *seat) mayRelay(to *seat, size int) bool {
	switch {
	case st.member() && to.member():
		limit := st.binding.node.relayed
		return limit == nil || limit.AllowN(time.Now(), size)
	case st.host:
		return to.visit.bytes.AllowN(time.Now(), size)
	case to.host:
		return st.visit.bytes.AllowN(time.Now(), size)
	}
	return false
}
