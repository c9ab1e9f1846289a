package relays

import (
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/session/roster"
	"tunneld/internal/testing/rig"
)

func TestOnlyARelayCarriesAndOnlyForMembersWithAccess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := rig.New(t)
		hub, a, b, c, parted := s.Join("hub"), s.Join("a").ID, s.Join("b").ID, s.Join("c").ID, s.Join("parted").ID
		u := &rule{roster: hub.Roster, unlinked: func(from, to identity.ID) bool { return from == parted || to == parted }}
		either := func(x, y identity.ID) bool { return u.allows(x, y) || u.allows(y, x) }
		assert.False(t, either(a, b), "it is no relay")

		s.Must(func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
			r, err := r.SetRelay(key, hub.ID, new(roster.Relay), time.Now())
			require.NoError(t, err)
			r, err = r.Raise(key, time.Now())
			require.NoError(t, err)
			return r.SetStanding(key, c, roster.Standing{Until: time.Now().Add(time.Minute)}, time.Now())
		})
		assert.True(t, u.allows(a, b) && u.allows(b, a) && u.allows(a, c))
		assert.Zero(t, testing.AllocsPerRun(10, func() { u.allows(a, b) }))
		assert.False(t, either(a, parted))
		assert.False(t, either(a, identity.ID{1}), "a visitor")

		s.Must(func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
			return r.Remove(key, b, roster.ReasonRemoved, time.Now())
		})
		assert.False(t, either(a, b), "removed")
		assert.True(t, either(a, c))
		time.Sleep(time.Minute)
		assert.False(t, either(a, c), "lapsed")

		for i := range 2 * maxVerdicts {
			u.allows(a, identity.ID{byte(i), byte(i >> 8)})
		}
		assert.LessOrEqual(t, len(u.verdicts), maxVerdicts)
	})
}

func TestTheBestAddressesAreKept(t *testing.T) {
	parse := func(texts ...string) (addrs []netip.AddrPort) {
		for _, text := range texts {
			addrs = append(addrs, netip.MustParseAddrPort(text+":1"))
		}
		return addrs
	}
	assert.Equal(t, parse("192.0.2.1", "10.0.0.1"), best(append(parse("127.0.0.1", "10.0.0.1", "192.0.2.1", "192.0.2.1"), netip.AddrPort{})))
	assert.Equal(t, parse("[2001:db8::1]", "192.0.2.1", "[2001:db8::2]", "[2001:db8::3]"),
		best(parse("10.0.0.1", "[2001:db8::1]", "[2001:db8::2]", "[2001:db8::3]", "[2001:db8::4]", "192.0.2.1")))

	known := parse("192.0.2.1", "[2001:db8::1]")
	assert.False(t, moved(known, parse("10.0.0.1", "[2001:db8::2]", "[2001:db8::1]")))
	assert.True(t, moved(known, parse("192.0.2.2", "[2001:db8::1]")))
}
