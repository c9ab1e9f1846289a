package roster_test

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/session/roster"
	"tunneld/internal/testing/rig"
)

func TestDiffAndOwnersAgreeWithAPlainComparison(t *testing.T) {
	describe := func(m *roster.Member) string {
		return fmt.Sprint(m.Name, m.IPv4, m.IPv6, m.Tags, m.Ephemeral, m.Offered, m.Approved, m.Guest)
	}
	list := func(r *roster.Roster) map[identity.ID]string {
		all := map[identity.ID]string{}
		for m := range r.Members() {
			all[m.ID] = describe(&m)
		}
		return all
	}
	for seed := range uint64(5) {
		s, random := rig.New(t), rand.New(rand.NewPCG(seed, 0))
		r := s.Host.Roster.Current()
		owners, addrs := roster.NewOwners(r), map[netip.Addr]bool{}
		owners.Update(r.Diff(nil))
		for range 100 {
			before, known := r, list(r)
			for range 1 + random.IntN(4) {
				r = s.Stir(r, random)
			}
			d := r.Diff(before)
			for _, c := range d.Members {
				was := known[c.ID()]
				require.Equal(t, was == "", c.Was == nil, "seed %d", seed)
				if delete(known, c.ID()); c.Is != nil {
					known[c.ID()], addrs[c.Is.IPv4], addrs[c.Is.IPv6] = describe(c.Is), true, true
				}
				require.NotEqual(t, was, known[c.ID()], "seed %d: no change", seed)
			}
			require.Equal(t, list(r), known, "seed %d", seed)

			owners.Update(d)
			for addr := range addrs {
				m, member := r.ByAddr(addr)
				if m.Guest != nil {
					m.ID = m.Guest.Gateway
				}
				owner, owned := owners.Of(addr)
				require.True(t, owned == member && owner == m.ID, "seed %d: %s", seed, addr)
			}
		}
	}
}
