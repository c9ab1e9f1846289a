package relays

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"time"

	"tunneld/identity"
	"tunneld/internal/base/task"
	"tunneld/internal/machine/underlay"
	"tunneld/internal/peer/servers"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/rendezvous"
)

const (
	// refreshInterval is how often a full admin looks whether a relay has moved.
	refreshInterval = 5 * time.Minute
	lookTimeout     = time.Second
)

// openAddrs returns where anyone on the internet should be able to reach this node.
func (s *Service) openAddrs(ctx context.Context) []netip.AddrPort {
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	return public(append(s.Transport.Socket.Private(), s.Mapped(ctx)))
}

// sightings returns where a member is, as far as that is known without asking it.
func (s *Service) sightings(ctx context.Context, id identity.ID) (addrs []netip.AddrPort) {
	if id != s.Roster.Self() {
		at := s.locate(ctx, id)
		return slices.Concat(s.Transport.Socket.Seen(id), []netip.AddrPort{at.Observed}, public(at.Private))
	}
	for _, server := range s.Transport.Servers.All() {
		addrs = append(addrs, server.Carrier.Status().Observed)
	}
	return slices.Concat(addrs, s.openAddrs(ctx), s.Transport.Socket.Private())
}

// locate returns zero if no server says where a member is.
func (s *Service) locate(ctx context.Context, id identity.ID) rendezvous.Location {
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	at, _ := task.First(ctx, s.Transport.Servers.All(), func(ctx context.Context, server *servers.Server) (rendezvous.Location, error) {
		return server.Locate(ctx, id)
	})
	return at
}

func isPublic(addr netip.AddrPort) bool { return underlay.Public(addr.Addr()) }

func public(addrs []netip.AddrPort) []netip.AddrPort {
	return slices.DeleteFunc(slices.Clone(addrs), func(addr netip.AddrPort) bool { return !isPublic(addr) })
}

// best picks the addresses that a roster has room for: public ones first, and among those
// one of each IP version.
func best(addrs []netip.AddrPort) (picked []netip.AddrPort) {
	newVersion := func(addr netip.AddrPort) bool {
		return isPublic(addr) && !slices.ContainsFunc(picked, func(p netip.AddrPort) bool { return p.Addr().Is4() == addr.Addr().Is4() })
	}
	usable := func(addr netip.AddrPort) bool { return addr.Addr().IsGlobalUnicast() }
	for _, wanted := range []func(netip.AddrPort) bool{newVersion, isPublic, usable} {
		for _, addr := range addrs {
			if wanted(addr) && !slices.Contains(picked, addr) && len(picked) < roster.MaxRelayAddrs {
				picked = append(picked, addr)
			}
		}
	}
	return picked
}

// keepAddresses has a full admin follow relays that move.
func (s *Service) keepAddresses(ctx context.Context) {
	due := func(r *roster.Roster) bool { return r.Role(s.Roster.Self()) == roster.RoleFull && len(r.Relays()) > 0 }
	for ledger.Await(ctx, s.Roster, due) && task.Sleep(ctx, refreshInterval) {
		for _, m := range active(s.Roster.Current()) {
			if seen := s.sightings(ctx, m.ID); moved(m.Relay.Addrs, seen) && due(s.Roster.Current()) {
				s.move(m, best(append(seen, m.Relay.Addrs...))) // the old ones may be all that another admin sees
			}
		}
	}
}

// moved reports whether, in either IP version, a relay is seen only at public addresses that
// are new. Ports do not count, since some NATs show each admin another.
func moved(known, seen []netip.AddrPort) bool {
	stayed := make(map[int]bool) // by the length of an address
	for _, addr := range public(seen) {
		version := addr.Addr().BitLen()
		stayed[version] = stayed[version] || slices.ContainsFunc(known, func(k netip.AddrPort) bool { return k.Addr() == addr.Addr() })
	}
	return slices.Contains(slices.Collect(maps.Values(stayed)), false)
}

func (s *Service) move(m roster.Member, addrs []netip.AddrPort) {
	err := s.Signer.Change("relays add", func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
		return r.MoveRelay(key, m.ID, addrs, time.Now())
	})
	if err != nil {
		s.Log.Warn("the roster names old addresses of a relay", "relay", m.Name, "err", err)
	}
}
