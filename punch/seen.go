package punch

import (
	"cmp"
	"net/netip"
	"slices"

	"tunneld/identity"
)

// Seen returns the addresses from which a peer has lately answered, the most
// recent first.
func (s *Socket) Seen(id identity.ID) (addrs []netip.AddrPort) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	p := s.machine.peers[id]
	if p == nil {
		return nil
	}
	newestFirst := func(a, b *path) int { return cmp.Compare(b.replied, a.replied) }
	for _, pa := range slices.SortedFunc(slices.Values(p.paths), newestFirst) {
		if pa.direct() && pa.replied > 0 {
			addrs = append(addrs, pa.addr)
		}
	}
	return addrs
}
