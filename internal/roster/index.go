package roster

import (
	"net/netip"

	"tunneld/identity"
)

// Owners answers as [Roster.ByAddr] does, fast enough for each packet.
type Owners struct {
	ranges   ranges
	byOffset map[uint32]*Member
}

// Owners indexes the members. The index shares them with r.
func (r *Roster) Owners() *Owners {
	o := &Owners{r.ranges, make(map[uint32]*Member, r.Len())}
	r.addrs.tree.Ascend(func(m *Member) bool {
		o.byOffset[m.offset] = m
		return true
	})
	return o
}

// Of returns the member that has addr. It does not allocate.
func (o *Owners) Of(addr netip.Addr) (identity.ID, bool) {
	m := o.byOffset[o.ranges.offsetOf(addr)]
	if m == nil || addr != m.IPv4 && addr != m.IPv6 {
		return identity.ID{}, false
	}
	return m.ID, true
}

// Departed lists the members of before that r lacks. It walks both rosters side
// by side, and looks up only the members that they do not share.
func (r *Roster) Departed(before *Roster) (ids []identity.ID) {
	rest := make([]*Member, 0, r.Len())
	r.addrs.tree.Ascend(func(m *Member) bool {
		rest = append(rest, m)
		return true
	})
	before.addrs.tree.Ascend(func(m *Member) bool {
		for len(rest) > 0 && rest[0].offset < m.offset {
			rest = rest[1:]
		}
		if (len(rest) == 0 || rest[0].ID != m.ID) && !r.members.has(*m) {
			ids = append(ids, m.ID)
		}
		return true
	})
	return ids
}
