package roster

import (
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
)

// The range is so narrow that addresses are used again.
func TestIndexesAgreeWithLookups(t *testing.T) {
	key, invite := identity.NewKey(), identity.NewKey().ID()
	r, err := Create(key, Founding{Name: "host", Range4: netip.MustParsePrefix("10.200.0.0/29")})
	require.NoError(t, err)
	r, err = r.AddInvite(key, Invite{Key: invite, Uses: 100}, time.Now())
	require.NoError(t, err)
	var history []*Roster
	var joined []Member
	for i := range 12 {
		var m Member
		r, m, err = r.Admit(key, identity.NewKey().ID(), "m", invite, time.Now())
		require.NoError(t, err)
		if joined = append(joined, m); i >= 3 {
			r, err = r.Remove(key, joined[i-3].ID, ReasonRemoved, time.Now())
			require.NoError(t, err)
		}
		history = append(history, r)
	}

	owners, last := NewOwners(r), (*Roster)(nil)
	for _, r := range history {
		owners.Update(r.Diff(last))
		last = r
		for _, m := range joined {
			for _, addr := range []netip.Addr{m.IPv4, m.IPv6, netip.AddrFrom16([16]byte{15: byte(m.offset)})} {
				want, found := r.ByAddr(addr)
				got, ok := owners.Of(addr)
				assert.Equal(t, found, ok, addr)
				assert.Equal(t, want.ID, got, addr)
			}
		}
		for _, before := range history {
			var want []identity.ID
			for m := range before.Members() {
				if _, stays := r.Member(m.ID); !stays {
					want = append(want, m.ID)
				}
			}
			assert.ElementsMatch(t, want, r.Diff(before).Removed())
		}
	}
}
