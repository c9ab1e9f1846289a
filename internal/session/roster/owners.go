package roster

import (
	"net/netip"
	"sync/atomic"

	"tunneld/identity"
)

const ownersPage = 1 << 12

// Owners says which member answers for an address, without locking or allocating.
// One goroutine may update it while others ask.
type Owners struct {
	ranges ranges
	pages  []atomic.Pointer[[ownersPage]atomic.Pointer[Member]] // by offset
}

// NewOwners returns an index of r's ranges, with nobody in it until Update.
func NewOwners(r *Roster) *Owners {
	return &Owners{r.ranges, make([]atomic.Pointer[[ownersPage]atomic.Pointer[Member]], r.ranges.size()/ownersPage+1)}
}

// Update takes in a change.
func (o *Owners) Update(d Diff) {
	for _, c := range d.Members { // first, since another may have taken the address
		if c.Was != nil && (c.Is == nil || c.Is.offset != c.Was.offset) {
			o.set(c.Was.offset, nil)
		}
	}
	for _, c := range d.Members {
		if c.Is != nil {
			o.set(c.Is.offset, c.Is)
		}
	}
}

func (o *Owners) set(offset uint32, m *Member) {
	page := &o.pages[offset/ownersPage]
	if page.Load() == nil {
		page.Store(new([ownersPage]atomic.Pointer[Member]))
	}
	page.Load()[offset%ownersPage].Store(m)
}

// Of returns the member that has addr, or for a guest its gateway.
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

func (o *Owners) member(addr netip.Addr) *Member {
	offset := o.ranges.offsetOf(addr)
	if int(offset/ownersPage) >= len(o.pages) {
		return nil
	}
	page := o.pages[offset/ownersPage].Load()
	if page == nil {
		return nil
	}
	m := page[offset%ownersPage].Load()
	if m == nil || addr != m.IPv4 && addr != m.IPv6 {
		return nil
	}
	return m
}
