package roster

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
)

func prefixes(texts ...string) (all []netip.Prefix) {
	for _, text := range texts {
		all = append(all, netip.MustParsePrefix(text))
	}
	return all
}

func TestAdmit(t *testing.T) {
	h := newHost(t, "10.200.0.0/16")
	inviteKey := h.invite(Invite{Name: "DB", Tags: []string{"tag:Prod", "db", "prod"}, Ephemeral: true})
	before := h.Roster
	m := h.admitWith("laptop", inviteKey)

	assert.Equal(t, "db", m.Name)
	assert.Equal(t, []string{"db", "prod"}, m.Tags)
	assert.True(t, m.Ephemeral)
	assert.Equal(t, "10.200.0.2", m.IPv4.String())
	assert.True(t, h.Range6().Contains(m.IPv6) && m.IPv6.IsPrivate())
	for _, addr := range []netip.Addr{m.IPv4, m.IPv6} {
		found, _ := h.ByAddr(addr)
		assert.Equal(t, m, found)
	}
	for _, addr := range []netip.Addr{{}, netip.MustParseAddr("::2"), netip.MustParseAddr("10.201.0.2")} {
		_, ok := h.ByAddr(addr)
		assert.False(t, ok, addr)
	}
	assert.Equal(t, 1, before.Len(), "an older roster stays as it was")

	same, again, err := h.Admit(hostKey, m.ID, "other", inviteKey, now)
	require.NoError(t, err, "a joiner tries again with its spent invite")
	assert.Same(t, h.Roster, same)
	assert.Equal(t, m, again)

	h.remove(m)
	inviteKey = h.invite(Invite{})
	_, _, err = h.Admit(hostKey, m.ID, "db", inviteKey, now)
	assert.ErrorIs(t, err, ErrRemoved)
}

func TestDeadInvites(t *testing.T) {
	h := newHost(t, "10.200.0.0/16")
	used, revoked, expired := h.invite(Invite{}), h.invite(Invite{}), h.invite(Invite{Expires: now.Add(time.Hour)})
	h.admitWith("a", used)
	inv, _ := h.InviteByID(strings.ToUpper(revoked.Short()))
	h.do(h.RevokeInvite(hostKey, inv.Key, now))
	for key, want := range map[identity.ID]error{
		used: ErrInviteUsed, revoked: ErrInviteRevoked, expired: ErrInviteExpired, newID(): ErrInviteUnknown,
	} {
		_, _, err := h.Admit(hostKey, newID(), "b", key, now.Add(time.Hour))
		assert.ErrorIs(t, err, want)
	}

	lasting := h.invite(Invite{})
	h.do(h.AddInvite(hostKey, Invite{Key: newID(), Uses: 1}, now.Add(2*inviteMemory)))
	assert.Len(t, slices.Collect(h.Invites()), 2, "the dead are forgotten in time")
	h.admitWith("b", lasting)
}

func TestJoinersGetSensibleNames(t *testing.T) {
	h := newHost(t, "10.200.0.0/16")
	h.remove(h.admit("gone"))
	admin := h.admit("admin")
	h.do(h.SetPolicy(hostKey, "rules", []string{"Admin"}, now))
	h.do(h.Rename(hostKey, admin.ID, "Boss", now))
	h.invite(Invite{Name: "promised"})
	long := strings.Repeat("x", 70)
	for _, c := range [][2]string{
		{"Office’s MacBook_Pro.local", "offices-macbook-pro"}, {"192.168.1.7", "192-168-1-7"},
		{"", "node"}, {"日本語", "node-2"}, {"\x1b[2J", "2j"}, {"localhost", "localhost-2"},
		{"HOST", "host-2"}, {"host", "host-3"}, {long, long[:63]}, {long, long[:61] + "-2"},
		{"gone", "gone-2"}, {"admin", "admin-2"}, {"promised", "promised-2"},
	} {
		assert.Equal(t, c[1], h.admit(c[0]).Name, c[0])
	}
	for _, name := range []string{"gone", "admin"} {
		assert.Equal(t, name, h.admitWith("any", h.invite(Invite{Name: name})).Name)
	}
	assert.Equal(t, map[string]identity.ID{"admin": admin.ID}, h.Policy().Names)

	id := newID()
	assert.Equal(t, "ci-"+id.Short()+"1", nameFor(id, "ci", func(name string) bool { return len(name) < 9 }))
}

func TestAddressesAreReusedOnlyAfterWrapping(t *testing.T) {
	h := newHost(t, "10.200.0.0/29")
	h.remove(h.admit("a"))
	var got []byte
	for range 5 {
		got = append(got, h.admit("a").IPv4.As4()[3])
	}
	assert.Equal(t, []byte{3, 4, 5, 6, 2}, got)
	inviteKey := h.invite(Invite{})
	_, _, err := h.Admit(hostKey, newID(), "a", inviteKey, now)
	assert.ErrorIs(t, err, ErrFull)
}

func TestRanges(t *testing.T) {
	drawn, err := DrawRange(prefixes("10.0.0.0/10", "10.64.0.0/12", "10.80.0.0/15", "10.83.7.0/24"))
	require.NoError(t, err)
	assert.Equal(t, "10.82.0.0/16", drawn.String())

	// Each draw is taken, until none is left.
	local := prefixes("10.0.0.0/8")
	defaults := prefixes("10.0.0.0/16", "10.42.0.0/15", "10.88.0.0/13", "10.96.0.0/12", "10.128.0.0/9", "100.64.0.0/10", "172.16.0.0/12", "192.168.0.0/16")
	for range 32 {
		drawn, err = DrawRange(local)
		require.NoError(t, err)
		for _, p := range defaults {
			assert.False(t, p.Overlaps(drawn), "%s is in %s", drawn, p)
		}
		local = append(local, drawn)
	}
	_, err = DrawRange(local)
	assert.ErrorContains(t, err, "--range")

	assert.NoError(t, CheckRange(netip.MustParsePrefix("100.64.0.0/10"), nil))
	for _, bad := range append(prefixes("8.8.0.0/16", "127.0.0.0/8", "172.0.0.0/8", "10.0.0.0/31", "fd00::/16", "10.1.0.0/16"), netip.Prefix{}) {
		assert.Error(t, CheckRange(bad, prefixes("10.1.2.0/24")), bad)
	}
}

func TestRoutesNeedOfferAndApproval(t *testing.T) {
	h := newHost(t, "10.200.0.0/16")
	m := h.admit("router")
	h.do(h.OfferRoutes(hostKey, m.ID, Routes{Prefixes: prefixes("192.168.2.0/24", "192.168.1.9/24"), Exit: true}, now))
	assert.True(t, h.Routes(h.member(m)).IsZero())
	h.do(h.ApproveRoutes(hostKey, m.ID, Routes{Prefixes: prefixes("192.168.1.0/24", "192.168.3.0/24")}, now))
	assert.Equal(t, Routes{Prefixes: prefixes("192.168.1.0/24")}, h.Routes(h.member(m)))
}

func TestGuestsLeaveWithTheirGateway(t *testing.T) {
	h := newHost(t, "10.200.0.0/16")
	gateway := h.admit("gateway")
	r, phone, err := h.AddGuest(hostKey, "phone", Guest{[32]byte{7}, gateway.ID}, now)
	h.do(r, err)
	assert.Equal(t, &Guest{[32]byte{7}, gateway.ID}, phone.Guest)
	_, _, err = h.AddGuest(hostKey, "tablet", Guest{[32]byte{8}, phone.ID}, now)
	assert.ErrorContains(t, err, "gateway")

	h.do(h.Remove(hostKey, gateway.ID, ReasonLeft, now))
	removal, _ := h.Removal(gateway.ID)
	assert.Equal(t, Removal{gateway.ID, "gateway", ReasonLeft, now, false}, removal)
	assert.True(t, h.Removed(phone.ID))
}

func TestRefusedChanges(t *testing.T) {
	h := newHost(t, "10.200.0.0/16")
	id := h.admit("a").ID
	refused := func(_ *Roster, err error) error { return err }
	for says, err := range map[string]error{
		"only the session's host": refused(h.Remove(identity.NewKey(), id, ReasonRemoved, now)),
		"host cannot be removed":  refused(h.Remove(hostKey, hostKey.ID(), ReasonLeft, now)),
		"no such member":          refused(h.Remove(hostKey, newID(), ReasonLeft, now)),
		"already named host":      refused(h.Rename(hostKey, id, "Host", now)),
		`as in "my-pc"`:           refused(h.Rename(hostKey, id, "my pc", now)),
		"meaning of its own":      refused(h.Rename(hostKey, id, "internet", now)),
		"tags at most":            refused(h.SetTags(hostKey, id, make([]string, MaxTags+1), now)),
		"needs from 1":            refused(h.AddInvite(hostKey, Invite{}, now)),
		"expired already":         refused(h.AddInvite(hostKey, Invite{Uses: 1, Expires: now}, now)),
		"servers at most":         refused(h.SetServers(hostKey, make([]Server, MaxServers+1), now)),
		"addresses at most":       refused(h.SetHostAddrs(hostKey, make([]string, MaxAddrs+1), now)),
		"HOST:PORT":               refused(h.SetHostAddrs(hostKey, []string{"a:70000"}, now)),
		`mentions "b"`:            refused(h.SetPolicy(hostKey, "rules", []string{"b"}, now)),
		"more than 4 MiB":         refused(h.SetPolicy(hostKey, strings.Repeat("#", MaxPolicySize+1), nil, now)),
		"routes at most":          refused(h.OfferRoutes(hostKey, id, Routes{Prefixes: make([]netip.Prefix, MaxRoutes+1)}, now)),
		"write `exit`":            refused(h.OfferRoutes(hostKey, id, Routes{Prefixes: prefixes("::/0")}, now)),
		"own range":               refused(h.OfferRoutes(hostKey, id, Routes{Prefixes: prefixes("10.200.0.1/32")}, now)),
	} {
		assert.ErrorContains(t, err, says)
	}
}

func TestMemberLimit(t *testing.T) {
	h := newHost(t, "10.0.0.0/8")
	h.crowd(MaxMembers - 2)
	inviteKey := h.invite(Invite{Uses: 2})
	last := h.admitWith("last", inviteKey)
	_, _, err := h.Admit(hostKey, newID(), "late", inviteKey, now)
	assert.ErrorIs(t, err, ErrFull)
	h.remove(last)
	h.admitWith("late", inviteKey)
}

func TestSizeLimitKeepsRoomForRemovals(t *testing.T) {
	h := newHost(t, "10.200.0.0/16")
	m := h.admit("a")
	h.do(h.SetServers(hostKey, []Server{{Grant: make([]byte, growthLimit-MaxPolicySize)}}, now))
	_, err := h.SetPolicy(hostKey, strings.Repeat("#", MaxPolicySize), nil, now)
	assert.ErrorIs(t, err, ErrFull)
	h.do(h.SetPolicy(hostKey, strings.Repeat("#", growthLimit-h.last.size-200), nil, now))
	h.remove(m)
	assert.LessOrEqual(t, len(whole(h.Roster)), MaxUpdateSize)
}

func TestHistory(t *testing.T) {
	h := newHost(t, "10.200.0.0/16")
	m := h.admit("a")
	before := h.Head()
	h.remove(m)
	assert.Equal(t, []Event{{h.last.Stamp, now, EventRemoved, m.ID, "a", "removed by the host", hostKey.ID(), "host", "", nil}}, slices.Collect(h.History(before)))

	for range MaxHistory {
		h.invite(Invite{})
	}
	assert.Less(t, h.last.entries, minEntries, "snapshots come by themselves")
	h.compact()
	assert.Len(t, slices.Collect(h.History(Head{})), MaxHistory)
}

func TestTheLogKeepsWhatAnInviteGrants(t *testing.T) {
	h := newHost(t, "10.200.0.0/16")
	before := h.Head()
	key := h.invite(Invite{Tags: []string{"ops", "db"}, Ephemeral: true})
	events := slices.Collect(h.History(before))
	require.Len(t, events, 1)
	assert.Equal(t, "invite "+key.Short()+", uses: 1, ephemeral, tags: db, ops", events[0].Detail)
}

func TestNoSnapshotDropsTheWarningToOldNodes(t *testing.T) {
	h := newHost(t, "10.200.0.0/16")
	h.do(h.WarnOldNodes(hostKey, now))
	for range minEntries {
		h.invite(Invite{})
	}
	assert.Contains(t, string(h.Since(Head{})), tooOldPolicy)

	h.do(h.AddInvite(hostKey, Invite{Key: newID(), Uses: 1}, now.Add(time.Hour)))
	assert.NotContains(t, string(h.Since(Head{})), tooOldPolicy, "the step was never made")
}

func TestARemovalAtLevel2DoesNotBlameTheHost(t *testing.T) {
	h := newHost(t, "10.200.0.0/16")
	m := h.admitWith("a", h.invite(Invite{}))
	h.do(h.Raise(hostKey, now))
	before := h.Head()
	h.remove(m)
	assert.Equal(t, "removed by an admin", slices.Collect(h.History(before))[0].Detail)
}
