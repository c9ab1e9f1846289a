package rig

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
)

// Fork returns a ledger that starts where m's stands, and goes its own way.
func (m *Member) Fork() *ledger.Ledger {
	l := ledger.New(m.Key, m.Roster.Host(), nil)
	_ = l.Change(func(*roster.Roster) (*roster.Roster, error) { return m.Roster.Current(), nil }) // it has no disk to fail
	return l
}

// Admit returns r with one more member, who has no ledger and no links.
func (s *Session) Admit(r *roster.Roster, name string) (*roster.Roster, roster.Member) {
	r, m, err := r.Admit(s.Host.Key, identity.NewKey().ID(), name, s.invite, time.Now())
	require.NoError(s.t, err)
	return r, m
}

// Remove returns r without a member.
func (s *Session) Remove(r *roster.Roster, id identity.ID) *roster.Roster {
	r, err := r.Remove(s.Host.Key, id, roster.ReasonRemoved, time.Now())
	require.NoError(s.t, err)
	return r
}

// Stir returns r after a change of any kind, or r itself if the one drawn is refused.
// One kind is a restore, which makes a snapshot.
func (s *Session) Stir(r *roster.Roster, random *rand.Rand) *roster.Roster {
	members := slices.Collect(r.Members())
	m, key, now := members[random.IntN(len(members))], s.Host.Key, time.Now()
	name, tag := fmt.Sprint("m", random.IntN(50)), fmt.Sprint("t", random.IntN(3))
	subnet := netip.PrefixFrom(netip.AddrFrom4([4]byte{172, 16, byte(random.IntN(3)), 0}), 24)
	var next *roster.Roster
	var err error
	switch random.IntN(10) {
	case 0, 1:
		next, _ = s.Admit(r, name)
	case 2:
		next, _, err = r.AddGuest(key, name, roster.Guest{Key: identity.NewKey().ID(), Gateway: m.ID}, now)
	case 3:
		next, err = r.Remove(key, m.ID, roster.ReasonRemoved, now)
	case 4:
		next, err = r.Rename(key, m.ID, name, now)
	case 5:
		next, err = r.SetTags(key, m.ID, []string{tag}, now)
	case 6:
		next, err = r.OfferRoutes(key, m.ID, roster.Routes{Prefixes: []netip.Prefix{subnet}, Exit: random.IntN(2) == 0}, now)
	case 7:
		next, err = r.ApproveRoutes(key, m.ID, m.Offered, now)
	case 8:
		source := fmt.Sprintf("[[allow]]\nfrom = [%q, %q]\nto = [\"*\", \"%s\"]\nports = [\"tcp:80\"]\n", m.Name, "tag:"+tag, subnet)
		next, err = r.SetPolicy(key, source, []string{m.Name}, now)
	default:
		next, err = r.Restore(key, now)
		require.NoError(s.t, err)
		s.invite = identity.NewKey().ID() // a restore revokes the last
		next, err = next.AddInvite(key, roster.Invite{Key: s.invite, Uses: roster.MaxMembers}, now)
	}
	if err != nil {
		return r
	}
	return next
}
