package roster

import (
	"net/netip"

	"tunneld/identity"
)

// Owners says which member answers for an address, fast enough for each packet.
type Owners struct {
	ranges   ranges
	byOffset map[uint32]*Member
	guests   map[identity.ID][]Member // by gateway
}

// Owners indexes the members. The index shares them with r.
func (r *Roster) Owners() *Owners {
	o := &Owners{r.ranges, make(map[uint32]*Member, r.Len()), make(map[identity.ID][]Member)}
	r.addrs.tree.Ascend(func(m *Member) bool {
		o.byOffset[m.offset] = m
		if m.Guest != nil {
			o.guests[m.Guest.Gateway] = append(o.guests[m.Guest.Gateway], *m)
		}
		return true
	})
	return o
}

// Of returns the member that has addr, or for a guest its gateway. It does not allocate.
func (o *Owners) Of(addr netip.Addr) (identity.ID, bool) {
	switch m := o.member(addr); {
	case m == nil:
		return identity.ID{}, false
	case m.Guest != nil:
		return m.Guest.Gateway, true
	default:
		return m.ID, true
	}
}

// IsGuest reports whether addr is a guest's.
func (o *Owners) IsGuest(addr netip.Addr) bool {
	m := o.member(addr)
	return m != nil && m.Guest != nil
}

// Guests returns a gateway's guests, by rising address. They must not be changed.
func (o *Owners) Guests(gateway identity.ID) []Member { return o.guests[gateway] }

func (o *Owners) member(addr netip.Addr) *Member {
	m := o.byOffset[o.ranges.offsetOf(addr)]
	if m == nil || addr != m.IPv4 && addr != m.IPv6 {
		return nil
	}
	return m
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
