package roster

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"tunneld/identity"
)

// Routes are the networks behind a member.
type Routes struct {
	Prefixes []netip.Prefix // sorted
	Exit     bool           // the internet
	// NoNAT are those of Prefixes whose router keeps source addresses, and whose machines
	// may open flows. An approval has none: it covers a subnet however that is offered.
	NoNAT []netip.Prefix
	// Mapped has the real LAN of each of Prefixes that stands for another. Only the router
	// acts on it, and the machine that replaces that. An approval has none.
	Mapped map[netip.Prefix]netip.Prefix
}

// IsZero reports whether there are no routes.
func (r Routes) IsZero() bool { return r.Equal(Routes{}) }

// Equal reports whether both list the same routes in the same order.
func (r Routes) Equal(other Routes) bool {
	return r.Exit == other.Exit && slices.Equal(r.Prefixes, other.Prefixes) && slices.Equal(r.NoNAT, other.NoNAT) && maps.Equal(r.Mapped, other.Mapped)
}

func (r Routes) String() string {
	var items []string
	if r.Exit {
		items = append(items, "exit")
	}
	for _, prefix := range r.Prefixes {
		item := prefix.String()
		if lan, ok := r.Mapped[prefix]; ok {
			item += " for " + lan.String()
		}
		if slices.Contains(r.NoNAT, prefix) {
			item += " without NAT"
		}
		items = append(items, item)
	}
	return summary(items)
}

// Routing reports whether any routes are offered or approved.
func (m *Member) Routing() bool { return !m.Offered.IsZero() || !m.Approved.IsZero() }

// common returns those of a that are in b.
func common(a, b []netip.Prefix) (both []netip.Prefix) {
	for _, prefix := range a {
		if slices.Contains(b, prefix) {
			both = append(both, prefix)
		}
	}
	return both
}

// OfferRoutes records all that a member offers. It returns r if that is not new.
func (r *Roster) OfferRoutes(key identity.Key, id identity.ID, routes Routes, now time.Time) (*Roster, error) {
	return r.setRoutes(key, id, routes, now, EventOffered)
}

// ApproveRoutes replaces what a member may route, whether or not it offers it yet.
func (r *Roster) ApproveRoutes(key identity.Key, id identity.ID, routes Routes, now time.Time) (*Roster, error) {
	routes.NoNAT, routes.Mapped = nil, nil
	return r.setRoutes(key, id, routes, now, EventApproved)
}

func (r *Roster) setRoutes(key identity.Key, id identity.ID, routes Routes, now time.Time, kind EventKind) (*Roster, error) {
	m, ok := r.Member(id)
	if !ok {
		return nil, ErrNoMember
	}
	if m.Guest != nil {
		return nil, fmt.Errorf("%s is a guest, and only members that run tunneld can route", m.Name)
	}
	routes, err := r.CleanRoutes(routes)
	if err != nil {
		return nil, err
	}
	field, set := &m.Offered, &m.offeredSet
	if kind == EventApproved {
		field, set = &m.Approved, &m.approvedSet
	}
	if field.Equal(routes) {
		return r, nil
	}
	*field, *set = routes, r.nextStamp()
	return r.commit(key, now, m.event(kind, routes.String()), m.encode())
}

var errTooManyRoutes = fmt.Errorf("a member can have %d routes at most; use wider networks", MaxRoutes)

// CleanRoutes returns routes as the roster would store them, or why it would not.
func (r *Roster) CleanRoutes(routes Routes) (Routes, error) {
	if len(routes.Prefixes) > MaxRoutes {
		return Routes{}, errTooManyRoutes
	}
	var prefixes []netip.Prefix
	for _, p := range routes.Prefixes {
		switch p = p.Masked(); {
		case !p.IsValid() || p.Addr().Is4In6():
			return Routes{}, errors.New("a route must be a network, such as 192.168.1.0/24")
		case p.Bits() == 0:
			return Routes{}, fmt.Errorf("%s is the whole internet; write `exit` instead", p)
		case within(p, r.ranges.v4) || within(p, r.ranges.v6):
			return Routes{}, fmt.Errorf("%s lies in the session's own range, which needs no route", p)
		}
		prefixes = append(prefixes, p)
	}
	slices.SortFunc(prefixes, netip.Prefix.Compare)
	prefixes = slices.Compact(prefixes)
	clean := Routes{Prefixes: prefixes, Exit: routes.Exit, NoNAT: common(prefixes, routes.NoNAT)}
	for shown, lan := range routes.Mapped {
		if err := clean.putMapping(shown, lan.Masked()); err != nil {
			return Routes{}, err
		}
	}
	return clean, nil
}

func (r *Routes) putMapping(shown, lan netip.Prefix) error {
	if !slices.Contains(r.Prefixes, shown) || lan.Bits() != shown.Bits() || lan.Addr().Is4() != shown.Addr().Is4() {
		return fmt.Errorf("%s cannot stand for %s: it must be offered, and have the same length and version of IP", shown, lan)
	}
	if r.Mapped == nil {
		r.Mapped = make(map[netip.Prefix]netip.Prefix)
	}
	r.Mapped[shown] = lan
	return nil
}
