// Package people says who is behind a session's members, and warns of access that is
// about to end, has ended or has yet to be approved.
package people

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"tunneld/internal/api"
	"tunneld/internal/feature/status"
	"tunneld/internal/session/roster"
)

// List describes the people of r.
func List(r *roster.Roster) api.Users {
	list := api.Users{Users: []api.User{}, KeptOut: append([]string{}, r.BarredUsers()...)}
	for m := range r.People() {
		if last := len(list.Users) - 1; last < 0 || list.Users[last].User != m.Person.User {
			list.Users = append(list.Users, api.User{User: m.Person.User})
		}
		user := &list.Users[len(list.Users)-1]
		user.Machines = append(user.Machines, status.Listing(r, m))
	}
	for _, user := range list.Users {
		slices.SortFunc(user.Machines, byName)
	}
	return list
}

func byName(a, b api.Listing) int { return strings.Compare(a.Name, b.Name) }

// Removed describes the change that removed a user.
func Removed(user string, d roster.Diff) api.RemovedUser {
	removed := api.RemovedUser{User: user, Members: []api.Listing{}, Invites: []string{}}
	for _, c := range d.Members {
		if c.Is == nil {
			removed.Members = append(removed.Members, status.Listing(d.Before, *c.Was))
		}
	}
	slices.SortFunc(removed.Members, byName)
	for inv := range d.Before.Invites() {
		if after, _ := d.After.Invite(inv.Key); after.Revoked && !inv.Revoked {
			removed.Invites = append(removed.Invites, inv.ID())
		}
	}
	return removed
}

// WhoIs describes the member that has an address. It takes no names, so that an app
// cannot be led to ask about one.
func WhoIs(r *roster.Roster, address string) (api.Identity, error) {
	addr, err := parseAddress(address)
	if err != nil {
		return api.Identity{}, api.Errorf(api.CodeInvalid, "%.80q is no address; give one such as %s, with or without a port", address, r.Host().IPv4)
	}
	m, ok := r.ByAddr(addr)
	if !ok { // a router vouches for nobody on its LAN, so it is not the answer
		return api.Identity{}, fmt.Errorf("no member has the address %s; %s", addr, cmp.Or(status.Whereabouts(r, addr), "`tunneld members` lists them"))
	}
	listed := status.Listing(r, m)
	return api.Identity{
		Name: m.Name, ID: m.ID, IPv4: m.IPv4, IPv6: m.IPv6, User: listed.User, Tags: listed.Tags,
		Groups: append([]string{}, listed.Groups...), Gateway: listed.Gateway, Inactive: listed.Inactive,
	}, nil
}

func parseAddress(text string) (netip.Addr, error) {
	text = strings.TrimSpace(text)
	if both, err := netip.ParseAddrPort(text); err == nil {
		return both.Addr().Unmap(), nil
	}
	addr, err := netip.ParseAddr(strings.Trim(text, "[]"))
	return addr.Unmap(), err
}
