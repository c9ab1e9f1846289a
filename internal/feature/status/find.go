package status

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"tunneld/identity"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
)

// maxNamesShown is how many members an error lists.
const maxNamesShown = 8

// FindPeer looks up another member that runs tunneld, by name, virtual address or ID.
func FindPeer(v ledger.View, text string) (roster.Member, error) {
	r := v.Current()
	m, ok := r.Find(text)
	switch {
	case ok && m.ID == v.Self():
		return m, fmt.Errorf("%s is this machine; name another member, from `tunneld status`", m.Name)
	case ok && m.Guest != nil:
		return m, fmt.Errorf("%s is a guest of %s, and runs no tunneld; reach it with ordinary programs, as in `ping %s`",
			m.Name, Member(r, m).Gateway, m.IPv4)
	case ok:
		return m, nil
	case routedBy(r, text) != "":
		return m, errors.New(routedBy(r, text))
	case r.Len() == 1:
		return m, errors.New("the session has no other members yet; add one with `tunneld invite`")
	}
	return m, fmt.Errorf("no member has the name, address or ID %.80q; the others are %s", text, otherNames(r, v.Self()))
}

func otherNames(r *roster.Roster, self identity.ID) string {
	var names []string
	for m := range r.Members() {
		if m.ID != self {
			names = append(names, m.Name)
		}
	}
	slices.Sort(names)
	if more := len(names) - maxNamesShown; more > 0 {
		return fmt.Sprintf("%s and %d more, which `tunneld status` lists", strings.Join(names[:maxNamesShown], ", "), more)
	}
	return strings.Join(names, ", ")
}

// routedBy says whose subnet has the address in text, or returns "".
func routedBy(r *roster.Roster, text string) string {
	addr, _ := netip.ParseAddr(text)
	if where := Whereabouts(r, addr.Unmap()); where != "" {
		return fmt.Sprintf("%s; reach it with ordinary programs, as in `ping %s`, or name the router itself", where, addr.Unmap())
	}
	return ""
}

// Whereabouts is a clause that says whose subnet has an address, or "".
func Whereabouts(r *roster.Roster, addr netip.Addr) string {
	if r.InRange(addr) {
		return ""
	}
	var narrowest netip.Prefix
	routers := make(map[netip.Prefix][]string)
	for _, m := range r.Routers() {
		for _, p := range r.Routes(m).Prefixes {
			if routers[p] = append(routers[p], m.Name); p.Contains(addr) && p.Bits() > narrowest.Bits() {
				narrowest = p
			}
		}
	}
	if !narrowest.IsValid() {
		return ""
	}
	return fmt.Sprintf("%s is in the subnet %s, behind the router %s", addr, narrowest, strings.Join(routers[narrowest], " or "))
}
