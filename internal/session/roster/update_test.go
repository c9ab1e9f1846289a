package roster

import (
	"encoding/hex"
	"os"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"tunneld/identity"
	"tunneld/internal/wire/pb"
)

// golden returns a signed roster that every later version must read.
func golden(t testing.TB) Update {
	u, err := os.ReadFile("testdata/v1.roster")
	require.NoError(t, err)
	return u
}

func TestGolden(t *testing.T) {
	r, err := Open(session, golden(t))
	require.NoError(t, err)
	assert.Equal(t, golden(t), whole(r))

	db, _ := r.ByName("db")
	assert.Equal(t, "10.200.0.2", db.IPv4.String())
	assert.Equal(t, []string{"prod"}, db.Tags)
	assert.Equal(t, Routes{Prefixes: prefixes("192.168.1.0/24"), Exit: true}, r.Routes(db))
	phone, _ := r.ByName("phone")
	assert.Equal(t, &Guest{[32]byte{7}, db.ID}, phone.Guest)
	assert.Equal(t, "rules", r.Policy().Source)
	assert.Equal(t, db.ID, r.Policy().Names["db"])
	assert.Equal(t, []Server{{identity.ID{3}, []string{"vpn.example:6108"}, []string{"vpn.example:443"}, []byte("grant")}}, r.Servers())
	assert.Equal(t, []string{"203.0.113.5:6107"}, r.HostAddrs())
	assert.True(t, r.Removed(identity.ID{9}))
	inv, _ := r.Invite(identity.ID{8})
	assert.ErrorIs(t, inv.Check(now), ErrInviteRevoked)
}

func TestHeads(t *testing.T) {
	head := func(marks ...mark) Head { return Head{marks: marks} }
	a1, a2, fork, b1 := mark{Stamp{1, 1}, hash{1}}, mark{Stamp{1, 2}, hash{2}}, mark{Stamp{1, 2}, hash{3}}, mark{Stamp{2, 1}, hash{4}}
	assert.True(t, head(a1).Covers(Head{}))
	assert.True(t, head(a2, b1).Covers(head(a1)))
	for _, pair := range [][2]Head{{head(a2), head(fork)}, {head(a2), head(a1, b1)}} {
		union := pair[0].union(pair[1])
		assert.False(t, pair[0].Covers(pair[1]) || pair[1].Covers(pair[0]))
		assert.True(t, union.Covers(pair[0]) && union.Covers(pair[1]))
	}

	b, err := head(a2).MarshalBinary()
	require.NoError(t, err)
	assert.Equal(t, "0a26080110021a20"+hex.EncodeToString(a2.hash[:]), hex.EncodeToString(b))
	_, err = ParseHead(slices.Concat(b, b))
	assert.Error(t, err, "an epoch stands once")
}

func TestFollowersGetOnlyWhatTheyLack(t *testing.T) {
	h := newHost(t, "10.200.0.0/16")
	h.admit("a")
	follower, err := Open(session, whole(h.Roster))
	require.NoError(t, err)
	assert.Nil(t, h.Since(follower.Head()))

	h.admit("b")
	assert.Len(t, h.Since(follower.Head()), len(whole(h.Roster))-len(whole(follower)))
	follower = follow(t, follower, h.Roster)
	h.compact()
	h.admit("c")
	assert.False(t, h.Extends(follower.Head()))
	follower = follow(t, follower, h.Roster)
	assert.Equal(t, slices.Collect(h.Members()), slices.Collect(follower.Members()))
}

func TestDishonestUpdates(t *testing.T) {
	h := newHost(t, "10.200.0.0/16")
	m := h.admit("a")
	old, clone := h.Roster, *h
	h.remove(m)
	r, removal := h.Roster, h.Since(old.Head())

	for _, replay := range []Update{nil, whole(old), removal, whole(r)} {
		same, err := r.Apply(replay)
		require.NoError(t, err)
		assert.Same(t, r, same)
	}

	stranger, err := Create(identity.NewKey(), Founding{Range4: r.Range4()})
	require.NoError(t, err)
	h.admit("b")
	clone.invite(Invite{})
	fork := whole(clone.Roster)
	clone.admit("c")
	longerFork := whole(clone.Roster)
	clone.compact()
	for name, c := range map[string]struct {
		update Update
		want   error
	}{
		"another host's":      {whole(stranger), ErrForged},
		"cut off":             {removal[:len(removal)-1], ErrMalformed},
		"repeated":            {slices.Concat(removal, removal), ErrMalformed},
		"too large":           {make(Update, MaxUpdateSize+1), ErrMalformed},
		"skipping an entry":   {h.last.signed, ErrGap},
		"a fork":              {fork, ErrDiverged},
		"a longer fork":       {longerFork, ErrDiverged},
		"a fork's snapshot":   {whole(clone.Roster), ErrDiverged},
		"a restored backup's": {whole((&host{old, t}).restored().Roster), ErrDiverged},
	} {
		_, err := r.Apply(c.update)
		assert.ErrorIs(t, err, c.want, name)
	}

	for i := range removal {
		changed := slices.Clone(removal)
		changed[i] ^= 0x10
		if next, err := old.Apply(changed); err == nil {
			assert.Same(t, old, next, "byte %d", i)
		}
	}
}

func TestUnknownKindsAreCarriedButUnsignedBytesAreNot(t *testing.T) {
	r := newHost(t, "10.200.0.0/16").Roster
	unknown := protowire.AppendString(protowire.AppendTag(nil, 99, protowire.BytesType), "new")
	change := new(pb.RosterChange)
	change.ProtoReflect().SetUnknown(unknown)
	entry := &pb.RosterEntry{Epoch: r.last.Epoch, Seq: 2, Previous: r.last.hash[:], Changes: []*pb.RosterChange{change}}
	entry.ProtoReflect().SetUnknown(unknown)
	rec, err := sign(hostKey, entry)
	require.NoError(t, err)

	next, err := r.Apply(slices.Concat(unknown, rec.signed))
	require.NoError(t, err)
	assert.Equal(t, rec.signed, next.Since(r.Head()))
}

func TestOneRosterServesManyGoroutines(t *testing.T) {
	h := newHost(t, "10.200.0.0/16")
	h.crowd(100)
	var group sync.WaitGroup
	for m := range h.Members() {
		group.Go(func() {
			next, err := h.SetTags(hostKey, m.ID, []string{"x"}, now)
			assert.NoError(t, err)
			assert.Equal(t, h.Len(), next.Len())
		})
	}
	group.Wait()
	for m := range h.Members() {
		assert.Empty(t, m.Tags)
	}
}

func FuzzOpen(f *testing.F) {
	f.Add([]byte(golden(f)))
	f.Fuzz(func(t *testing.T, u []byte) {
		if r, err := Open(session, u); err == nil {
			assert.Equal(t, hostKey.ID(), r.Host().ID)
		}
	})
}

// FuzzSignedEntry reaches the code behind the signature.
func FuzzSignedEntry(f *testing.F) {
	chain, err := golden(f).records(session)
	require.NoError(f, err)
	var first pb.RosterUpdate
	require.NoError(f, proto.Unmarshal(chain[0].signed, &first))
	f.Add(first.Records[0].Body)
	f.Fuzz(func(t *testing.T, body []byte) {
		rec, err := newRecord(new(pb.RosterEntry), body, hostKey.ID(), hostKey.Sign(entryPurpose, body))
		require.NoError(t, err)
		if r, err := Open(session, rec.signed); err == nil {
			for m := range r.Members() {
				assert.True(t, r.Range4().Contains(m.IPv4))
			}
		}
	})
}

func FuzzParseHead(f *testing.F) {
	b, _ := newHost(f, "10.200.0.0/16").restored().Head().MarshalBinary()
	f.Add(b)
	f.Fuzz(func(t *testing.T, b []byte) {
		if h, err := ParseHead(b); err == nil {
			b, _ = h.MarshalBinary()
			again, err := ParseHead(b)
			require.NoError(t, err)
			assert.True(t, h.Equal(again) && h.Covers(again))
		}
	})
}
