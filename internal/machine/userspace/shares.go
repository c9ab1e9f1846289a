package userspace

import (
	"net/netip"
	"sync"
	"sync/atomic"

	"tunneld/internal/base/quota"
)

// shares bounds something that peers make this machine hold, and gives one source a quarter of it.
type shares struct {
	limit    int
	total    atomic.Int32
	bySource quota.Counts[netip.Addr]
}

// take returns the way to give one back, which may be called more than once.
func (s *shares) take(source netip.Addr) (give func(), ok bool) {
	if !s.bySource.Take(source, s.limit/4) {
		return nil, false
	}
	give = sync.OnceFunc(func() {
		s.total.Add(-1)
		s.bySource.Give(source)
	})
	if int(s.total.Add(1)) > s.limit {
		give()
		return nil, false
	}
	return give, true
}
