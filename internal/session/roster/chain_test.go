package roster

import (
	"crypto/sha256"
	"encoding/hex"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"tunneld/identity"
	"tunneld/internal/wire/pb"
)

// A sample is a level 2 roster with nothing random in it, and every kind of record.
type sample struct {
	founding, grant, limited *act
	entry                    chainRecord
	set                      []byte
	checkpoint               Update
}

var adminKey = keyOf("admin")

func newSample(t testing.TB) (s sample) {
	founder, admin, inviteKey := hostKey.ID(), adminKey.ID(), keyOf("invite").ID()
	var err error
	s.founding, err = signAct(hostKey, &pb.RosterAct{Kind: pb.RosterAct_FOUNDING, Subject: founder[:],
		Ranges: &pb.RosterRanges{Ipv4: "10.200.0.0/24", Ipv6: "fd00::/64"}})
	require.NoError(t, err)
	grant := &pb.RosterAct{Kind: pb.RosterAct_GRANT, Under: s.founding.id[:], Subject: admin[:], Time: now.Unix(), Lane: 3}
	s.grant, err = signAct(hostKey, grant)
	require.NoError(t, err)
	grant.AdmitOnly = true
	s.limited, err = signAct(hostKey, grant)
	require.NoError(t, err)

	c, stamp := newChain(s.founding, 7), Stamp{8, 9}
	routes := Routes{Prefixes: prefixes("192.168.1.0/24"), Exit: true}
	s.entry, err = c.sign(hostKey, now, nil, []*pb.RosterChange{
		Member{ID: founder, Name: "host", Joined: now, offset: 1, Software: Software{Level2, "1.0", "linux"}}.encode(),
		Member{ID: admin, Name: "admin", Joined: now, offset: 2, joining: &joining{inviteKey, 1, []byte("voucher"), 4}}.encode(),
		Member{ID: identity.ID{5}, Name: "phone", offset: 3, Guest: &Guest{[32]byte{6}, admin}}.encode(),
		Member{ID: admin, Name: "db", nameSet: stamp, Offered: routes, offeredSet: stamp, Approved: routes, approvedSet: stamp}.encodeEdit(),
		Removal{identity.ID{9}, "gone", ReasonTimeout, now, true}.encode(),
		Invite{Key: inviteKey, Uses: 5, Created: now, Expires: now.Add(time.Hour), Tags: []string{"ci"}}.encode(),
		use{inviteKey, c.id, 1, true, 3}.encode(),
		reach{[]Server{{ID: identity.ID{3}, Addrs: []string{"vpn.example:6108"}}}, []string{"203.0.113.5:6107"}, stamp, stamp}.encode(),
		Policy{"rules", map[string]identity.ID{"db": admin, "host": founder}, nil, stamp, c.nextStamp(), []Stamp{stamp}}.encode(),
		Silence{time.Hour, true, stamp}.encode(), origin{1, 2, []uint64{3}}.encode(), encodeLastAddress(3),
		Event{Stamp: c.nextStamp(), Time: now, Kind: EventAdmitted, Member: admin, Name: "db", By: founder, Admin: "host", User: "root", Kept: []Stamp{stamp}}.encode(),
	})
	require.NoError(t, err)
	c, err = c.take([]chainRecord{s.entry}, new(touched))
	require.NoError(t, err)
	s.set, err = c.encode()
	require.NoError(t, err)
	sum := sha256.Sum256(s.set)
	rec, err := c.sign(hostKey, now, sum[:], nil)
	require.NoError(t, err)
	require.NoError(t, c.settle(rec))
	s.checkpoint = c.checkpoint
	return s
}

func (s sample) open(t testing.TB) *Roster {
	r, err := Open(session, slices.Concat(s.founding.signed, s.grant.signed, s.limited.signed, s.entry.signed))
	require.NoError(t, err)
	return r
}

// A set's hash is signed, so every later version must encode it to the same bytes.
func TestGoldenLevel2(t *testing.T) {
	s := newSample(t)
	made := []Update{s.founding.signed, s.grant.signed, s.entry.signed, s.checkpoint}
	text, err := os.ReadFile("testdata/level2.hex")
	require.NoError(t, err)
	lines := strings.Fields(string(text))
	require.Len(t, lines, len(made))
	for i, line := range lines {
		assert.Equal(t, line, hex.EncodeToString(made[i]))
	}
	for _, chain := range made[2:] {
		r, err := Open(session, slices.Concat(made[0], made[1], chain))
		require.NoError(t, err)
		db, _ := r.ByName("db")
		assert.Equal(t, "10.200.0.2", db.IPv4.String())
		assert.Equal(t, []string{"ci"}, db.Tags)
		assert.Equal(t, RoleFull, r.Role(db.ID))
		assert.Len(t, r.Guests(db.ID), 1)
	}
}

func TestBadUpdatesChangeNothing(t *testing.T) {
	founder, admin, member := withThief(t)
	c := founder.chain()
	entry := func(key identity.Key, change func(*pb.ChainEntry, *pb.ChainRecord)) Update {
		body := &pb.ChainEntry{Chain: c.id, Seq: c.nextStamp().Seq, Previous: c.last().hash[:]}
		rec := &pb.ChainRecord{Grant: c.grant.id[:], Nonce: c.nonce}
		change(body, rec)
		rec.Body = marshal(t, body)
		rec.Signature = key.Sign(chainPurpose, rec.Body)
		return marshal(t, &pb.RosterUpdate{Entries: []*pb.ChainRecord{rec}})
	}
	with := func(change *pb.RosterChange) Update { return founder.entry(change) }
	good := entry(hostKey, func(*pb.ChainEntry, *pb.ChainRecord) {})
	unknown := protowire.AppendVarint(protowire.AppendTag(nil, 99, protowire.VarintType), 1)
	grant := founder.act(founder.grant(), pb.RosterAct_GRANT, member.id()).signed
	flip := func(u Update) Update { return append(slices.Clone(u[:len(u)-1]), u[len(u)-1]^1) }
	for name, bad := range map[string]struct {
		Update
		why error
	}{
		"cut short":        {good[:len(good)-1], ErrMalformed},
		"twice":            {slices.Concat(good, good), ErrMalformed},
		"bad signature":    {flip(good), ErrForged},
		"bad act":          {flip(grant), ErrForged},
		"another admin":    {entry(admin.key, func(*pb.ChainEntry, *pb.ChainRecord) {}), ErrForged},
		"another grant":    {entry(admin.key, func(_ *pb.ChainEntry, r *pb.ChainRecord) { r.Grant = admin.grant().id[:] }), ErrMalformed},
		"no grant":         {entry(member.key, func(_ *pb.ChainEntry, r *pb.ChainRecord) { r.Grant = make([]byte, 32) }), ErrRevoked},
		"another chain":    {entry(hostKey, func(_ *pb.ChainEntry, r *pb.ChainRecord) { r.Nonce++ }), ErrMalformed},
		"gap":              {entry(hostKey, func(e *pb.ChainEntry, _ *pb.ChainRecord) { e.Seq++ }), ErrGap},
		"no number":        {entry(hostKey, func(e *pb.ChainEntry, _ *pb.ChainRecord) { e.Seq = 0 }), ErrMalformed},
		"another history":  {entry(hostKey, func(e *pb.ChainEntry, _ *pb.ChainRecord) { e.Previous = nil }), ErrDiverged},
		"unknown field":    {entry(hostKey, func(e *pb.ChainEntry, _ *pb.ChainRecord) { e.ProtoReflect().SetUnknown(unknown) }), ErrMalformed},
		"wrong checkpoint": {entry(hostKey, func(e *pb.ChainEntry, _ *pb.ChainRecord) { e.SetHash = make([]byte, 32) }), ErrMalformed},
		"wrong set":        {flip(founder.checkpoint()), ErrMalformed},
		"empty change":     {with(new(pb.RosterChange)), ErrMalformed},
		"bad name":         {with(Member{ID: newID(), Name: "a\nb", offset: 9}.encode()), ErrMalformed},
		"unknown act":      {signedAct(t, hostKey, marshal(t, &pb.RosterAct{Kind: 99, Subject: c.grant.subject[:]})), ErrMalformed},
		"a member's act":   {member.act(founder.grant(), pb.RosterAct_GRANT, member.id()).signed, ErrRevoked},
		"revoking oneself": {admin.act(admin.grant(), pb.RosterAct_REVOCATION, admin.id()).signed, ErrRevoked},
	} {
		t.Run(name, func(t *testing.T) { (&node{member.Roster, member.key, t}).refuses(bad.Update, bad.why) })
	}
	require.NoError(t, member.receive(slices.Concat(good, grant)))
	for _, replay := range []Update{good, grant, whole(founder.Roster)} {
		member.refuses(replay, nil)
	}
	_, err := Open(identity.SessionOf(admin.id()), whole(founder.Roster))
	assert.ErrorIs(t, err, ErrForged)
}

func marshal(t testing.TB, m proto.Message) []byte {
	b, err := proto.Marshal(m)
	require.NoError(t, err)
	return b
}

func signedAct(t testing.TB, key identity.Key, body []byte) Update {
	signer := key.ID()
	return marshal(t, &pb.RosterUpdate{Acts: []*pb.RosterRecord{{Body: body, Signer: signer[:], Signature: key.Sign(actPurpose, body)}}})
}

// checkTaken holds a roster that has taken u to what must be true of any.
func checkTaken(t *testing.T, before *Roster, u Update) {
	r, err := before.Apply(u)
	if err != nil {
		return
	}
	requireSame(t, (&team{acts: r.team.acts, chains: r.team.chains}).merged(nil, touched{}), r)
	(&node{Roster: r, t: t}).reopen()
	require.Equal(t, r.Len(), r.names.len())
	require.Equal(t, r.Len(), r.addrs.len())
	for m := range r.Members() {
		require.True(t, r.Range4().Contains(m.IPv4) && checkLabel(m.Name) == nil)
	}
	if r.Role(hostKey.ID()) == RoleFull && r.Role(adminKey.ID()) != RoleNone {
		revoked, err := r.RemoveAdmin(hostKey, adminKey.ID(), now, now)
		require.NoError(t, err)
		(&node{Roster: revoked, t: t}).reopen()
	}
}

func FuzzApplyLevel2(f *testing.F) {
	s := newSample(f)
	r := s.open(f)
	f.Add([]byte(slices.Concat(s.founding.signed, s.checkpoint)))
	f.Fuzz(func(t *testing.T, u []byte) { checkTaken(t, r, u) })
}

func FuzzSignedAct(f *testing.F) {
	s := newSample(f)
	r, admin := s.open(f), adminKey.ID()
	for kind := range pb.RosterAct_RECOVERY {
		f.Add(marshal(f, &pb.RosterAct{Kind: kind + 1, Under: s.founding.id[:], Subject: admin[:], Keeps: [][]byte{s.grant.id[:]}}), true)
	}
	f.Fuzz(func(t *testing.T, body []byte, byFounder bool) {
		key := adminKey
		if byFounder {
			key = hostKey
		}
		checkTaken(t, r, signedAct(t, key, body))
	})
}

// FuzzSignedChain signs the changes of a set as an entry, and as a checkpoint.
func FuzzSignedChain(f *testing.F) {
	s := newSample(f)
	r, invite := s.open(f), keyOf("invite")
	voucher := invite.Sign(VoucherPurpose, VoucherText(identity.ID{4}, adminKey.ID(), 0))
	vouched := Member{ID: identity.ID{4}, Name: "db", offset: 2, joining: &joining{invite.ID(), 2, voucher, 0}}
	f.Add(s.set, false)
	f.Add(marshal(f, &pb.ChainSet{Changes: []*pb.RosterChange{vouched.encode()}}), true)
	for _, record := range peopleRecords(adminKey.ID()) {
		f.Add(marshal(f, &pb.ChainSet{Changes: []*pb.RosterChange{record}}), false)
		f.Add(marshal(f, &pb.ChainSet{Changes: []*pb.RosterChange{record}}), true)
	}
	f.Fuzz(func(t *testing.T, set []byte, limited bool) {
		grant := s.grant
		if limited {
			grant = s.limited
		}
		apply := func(body, set []byte) {
			rec := &pb.ChainRecord{Grant: grant.id[:], Body: body, Signature: adminKey.Sign(chainPurpose, body), Set: set}
			checkTaken(t, r, marshal(t, &pb.RosterUpdate{Entries: []*pb.ChainRecord{rec}}))
		}
		sum, first := sha256.Sum256(set), marshal(t, &pb.ChainEntry{Chain: chainID(grant, 0), Seq: 1})
		apply(marshal(t, &pb.ChainEntry{Chain: chainID(grant, 0), Seq: 9, SetHash: sum[:]}), set)
		apply(slices.Concat(first, set), nil)
		if in := new(pb.ChainSet); proto.Unmarshal(set, in) == nil {
			apply(slices.Concat(first, marshal(t, &pb.ChainEntry{Changes: in.Changes})), nil)
		}
	})
}
