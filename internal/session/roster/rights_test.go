package roster

import (
	"crypto/sha256"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/wire/pb"
)

// withDoorman returns a founder, an admit-only admin, and an invite with the tag ci.
func withDoorman(t *testing.T) (founder, doorman *node, invite identity.Key) {
	crew := newCrew(t, "10.200.0.0/16", RoleAdmit)
	invite = crew[0].invite(Invite{Uses: 10, Tags: []string{"ci"}})
	crew[1].follow(crew[0])
	return crew[0], crew[1], invite
}

func (n *node) vouched(name string, invite identity.Key) Member {
	j := n.joiner(newID(), name, invite)
	return Member{ID: j.ID, Name: name, Joined: now, offset: 5000, joining: &joining{j.Invite, 1, j.Voucher, j.Position}}
}

func forgetMember(id identity.ID) *pb.RosterChange {
	return &pb.RosterChange{Kind: &pb.RosterChange_ForgetMember{ForgetMember: id[:]}}
}

// checkpoint signs one that makes these changes, as it goes to a node that is far behind.
func (n *node) checkpoint(changes ...*pb.RosterChange) Update {
	c := *n.chain()
	c.set = c.clone()
	for _, change := range changes {
		require.NoError(n.t, c.put(change, new(touched)))
	}
	set, err := c.encode()
	require.NoError(n.t, err)
	sum := sha256.Sum256(set)
	c.entries = append(slices.Clip(c.entries), &entry{mark: mark{Stamp: c.nextStamp()}}) // which nobody has
	rec, err := c.sign(n.key, now, sum[:], nil)
	require.NoError(n.t, err)
	require.NoError(n.t, c.settle(rec))
	return c.checkpoint
}

func TestAnAdmitOnlyKeyChangesNothingElse(t *testing.T) {
	founder, doorman, invite := withDoorman(t)
	own := doorman.admitWith("own", invite)
	founder.follow(doorman)
	stamp, c := Stamp{clockEpoch(now), 1}, doorman.chain()
	vouchedBut := func(change func(*Member)) []*pb.RosterChange {
		m := doorman.vouched("new", invite)
		change(&m)
		return []*pb.RosterChange{m.encode()}
	}
	renamed := *c.admissions.get(&own)
	renamed.Name = "renamed"
	for name, changes := range map[string][]*pb.RosterChange{
		"policy":          {Policy{Source: "open", Set: stamp}.encode()},
		"addresses":       {reach{hostAddrs: []string{"192.0.2.1:1"}, hostAddrsSet: stamp}.encode()},
		"silence":         {Silence{After: time.Hour, set: stamp}.encode()},
		"invite":          {Invite{Key: newID(), Uses: 1}.encode()},
		"revoked invite":  {use{key: invite.ID(), chain: c.id, revoked: true}.encode()},
		"another's uses":  {use{key: invite.ID(), chain: founder.chain().id, count: 5}.encode()},
		"origin":          {origin{closes: []uint64{founder.chain().id}}.encode()},
		"edit":            {Member{ID: own.ID, Tags: []string{"admin"}, tagsSet: stamp}.encodeEdit()},
		"removal":         {founder.Host().removal(ReasonRemoved, now).encode()},
		"another's event": {Event{Stamp: founder.chain().nextStamp(), Kind: EventRemoved, By: hostKey.ID()}.encode()},
		"other event":     {Event{Stamp: c.nextStamp(), Kind: EventPolicy, By: doorman.id()}.encode()},
		"tags":            vouchedBut(func(m *Member) { m.Tags = []string{"admin"} }),
		"routes":          vouchedBut(func(m *Member) { m.Approved.Exit = true }),
		"ephemeral":       vouchedBut(func(m *Member) { m.Ephemeral = true }),
		"stamp":           vouchedBut(func(m *Member) { m.nameSet = stamp }),
		"guest":           vouchedBut(func(m *Member) { m.Guest = &Guest{Gateway: own.ID} }),
		"no invite":       vouchedBut(func(m *Member) { m.joining = nil }),
		"no voucher":      vouchedBut(func(m *Member) { m.joining.voucher = nil }),
		"another's key":   vouchedBut(func(m *Member) { m.ID = newID() }),
		"drop":            {forgetMember(own.ID)},
		"change":          {forgetMember(own.ID), renamed.encode()},
	} {
		t.Run(name, func(t *testing.T) {
			founder := &node{founder.Roster, hostKey, t}
			founder.refuses(doorman.entry(changes...), ErrMalformed)
			founder.refuses(doorman.checkpoint(changes...), ErrMalformed)
		})
	}
	founder.refuses(doorman.entry(founder.ranges.encode()), ErrMalformed)
	second, err := newChain(c.grant, 1).sign(doorman.key, now, nil, nil)
	require.NoError(t, err)
	founder.refuses(second.signed, ErrAdmitOnly)
	for _, kind := range []pb.RosterAct_Kind{pb.RosterAct_GRANT, pb.RosterAct_REVOCATION, pb.RosterAct_RECOVERY_KEY, pb.RosterAct_RECOVERY} {
		founder.refuses(doorman.act(c.grant, kind, own.ID).signed, ErrRevoked)
		founder.refuses(doorman.act(founder.grant(), kind, own.ID).signed, ErrRevoked)
	}
	require.NoError(t, founder.receive(doorman.checkpoint()), "the same, with nothing wrong")
	require.NoError(t, founder.receive(founder.entry()))
}

func TestWhatAnAdmitOnlyKeyMakesUpCountsForNothing(t *testing.T) {
	founder, doorman, invite := withDoorman(t)
	own := doorman.admitWith("own", invite)
	assert.Equal(t, []string{"ci"}, own.Tags)
	impostor := doorman.vouched("host", invite)
	impostor.Joined, impostor.offset = time.Unix(1, 0), 1
	doorman.forge(
		doorman.vouched("made-up", identity.NewKey()).encode(), impostor.encode(),
		Removal{ID: own.ID, Name: "own", Ephemeral: true}.encode(), Removal{ID: hostKey.ID(), Name: "host", Ephemeral: true}.encode())
	founder.follow(doorman)
	check := func(t *testing.T, n *node) {
		assert.Equal(t, []string{"host", "host-2", "node0", "own"}, memberNames(n.Roster))
		assert.Equal(t, "host 10.200.0.1", n.Host().Name+" "+n.Host().IPv4.String())
	}
	check(t, founder)
	eitherWay(t, founder, doorman, nil, check)
}

func TestAnAdmitOnlyKeyEvictsNobodyByCounting(t *testing.T) {
	founder, doorman, invite := withDoorman(t)
	honest := founder.admitWith("honest", invite)
	founder.refuses(doorman.entry(use{key: invite.ID(), chain: doorman.chain().id, count: -1}.encode()), ErrMalformed)
	for i := range 12 {
		m := doorman.vouched("extra", invite)
		m.Joined, m.offset = time.Unix(1, 0), uint32(5000+i)
		doorman.forge(m.encode())
	}
	founder.follow(doorman)
	assert.Equal(t, 2+10, founder.Len())
	doorman.forge(use{key: invite.ID(), chain: doorman.chain().id, count: math.MaxInt32}.encode())
	founder.follow(doorman)
	founder.do(founder.RevokeInvite(hostKey, invite.ID(), now))
	founder.revoke(doorman)
	assert.True(t, founder.Has(honest.ID))
}

func TestAnInviteRevokedAtLevel1AdmitsNobody(t *testing.T) {
	h, invite := newHost(t, "10.200.0.0/16"), identity.NewKey()
	doorman := &node{key: identity.NewKey(), t: t}
	h.do(h.AddInvite(hostKey, Invite{Key: invite.ID(), Uses: 10}, now))
	r, _, err := h.Admit(hostKey, doorman.id(), "doorman", invite.ID(), now)
	h.do(r, err)
	h.do(h.RevokeInvite(hostKey, invite.ID(), now))
	h.do(h.Raise(hostKey, now))
	doorman.do(h.AddAdmin(hostKey, doorman.id(), RoleAdmit, now))
	doorman.forge(doorman.vouched("late", invite).encode())
	assert.Equal(t, []string{"doorman", "host"}, memberNames(doorman.Roster))
}

func TestAVoucherLapses(t *testing.T) {
	founder, doorman, invite := withDoorman(t)
	m := doorman.vouched("old", invite)
	for range voucherLife {
		doorman.forge()
	}
	founder.follow(doorman)
	require.NoError(t, founder.copy().receive(doorman.entry(m.encode())))
	doorman.forge()
	founder.follow(doorman)
	assert.ErrorContains(t, founder.receive(doorman.entry(m.encode())), "out of date")
	founder.refuses(doorman.checkpoint(m.encode()), ErrMalformed)
}

func TestAnAdmitOnlyChainIsBounded(t *testing.T) {
	founder, doorman, _ := withDoorman(t)
	e := Event{Stamp: doorman.chain().nextStamp(), Kind: EventAdmitted, By: doorman.id(), Detail: strings.Repeat("x", MaxUpdateSize/4)}
	founder.refuses(doorman.entry(e.encode()), ErrFull)
}
