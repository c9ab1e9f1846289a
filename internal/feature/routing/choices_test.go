package routing

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/session/roster"
	"tunneld/internal/testing/rig"
)

func TestTheNarrowestRouteOrChoiceCounts(t *testing.T) {
	s, random := rig.New(t), rand.New(rand.NewPCG(1, 2))
	addr := func(n int) netip.Addr { return netip.AddrFrom4([4]byte{172, 16, 0, byte(n)}) }
	prefix := func() netip.Prefix { return netip.PrefixFrom(addr(random.IntN(32)), 27+random.IntN(4)).Masked() }
	ids := []identity.ID{s.Join("a").ID, s.Join("b").ID, nobody}
	for range 200 {
		r, chosen := s.Host.Roster.Current(), choices{}
		routed := map[identity.ID]netip.Prefix{ids[0]: prefix(), ids[1]: prefix()}
		for id, p := range routed {
			var err error
			r, err = r.OfferRoutes(s.Host.Key, id, roster.Routes{Prefixes: []netip.Prefix{p}}, time.Now())
			require.NoError(t, err)
			r, err = r.ApproveRoutes(s.Host.Key, id, roster.Routes{Prefixes: []netip.Prefix{p}}, time.Now())
			require.NoError(t, err)
		}
		for range 3 {
			chosen[prefix()] = ids[random.IntN(3)]
		}
		table := newRouteTable(r, s.Host.ID, nobody, chosen, nil)
		for n := range 32 {
			host, want, tunnelled := netip.PrefixFrom(addr(n), 32), nobody, false
			_, ignored := chosen.ignoring(host)
			for bits := 32; bits >= 27 && !ignored && !tunnelled; bits-- {
				p := netip.PrefixFrom(addr(n), bits).Masked()
				via, pinned := chosen[p]
				if i := slices.IndexFunc(ids, func(id identity.ID) bool { return routed[id] == p }); pinned && covers(routed[via], p) {
					want, tunnelled = via, true
				} else if tunnelled = pinned; !pinned && i >= 0 {
					want, tunnelled = ids[i], true
				}
			}
			got := nobody
			if subnet, ok := table.byAddr.Lookup(addr(n)); ok {
				got = subnet.via
			}
			require.Equal(t, want, got, "%s with %v and %v", host, routed, chosen)
			require.Equal(t, tunnelled, around(slices.Concat(table.routed, table.pinned), host).IsValid())
		}
	}
}

func TestTooManyChoicesChangeNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := rig.New(t)
		host := s.Host
		rt, err := Start(Config{
			Roster: host.Roster, Signer: s, Store: host.Store(), Router: NewRouter(host.Roster),
			Refresh: func() {}, Serve: func(roster.Routes) {}, Tasks: host.Tasks, Log: host.Log,
		})
		require.NoError(t, err)
		var routes []api.Destination
		for i := range maxChoices + 1 {
			routes = append(routes, api.Destination{Network: netip.PrefixFrom(netip.AddrFrom4([4]byte{172, 16, byte(i >> 8), byte(i)}), 32)})
		}
		require.NoError(t, rt.IgnoreRoutes(routes[1:]))
		assert.ErrorContains(t, rt.IgnoreRoutes(routes[:1]), "256 choices")
		prefs, err := rt.Store.Prefs()
		require.NoError(t, err)
		assert.Len(t, prefs.RouteChoices, maxChoices)
	})
}
