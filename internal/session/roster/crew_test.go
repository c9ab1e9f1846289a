package roster

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"tunneld/identity"
	"tunneld/internal/wire/pb"
)

var recoveryKey = keyOf("recovery")

// keyOf returns the same key for the same words.
func keyOf(words ...any) identity.Key {
	var seed identity.Seed
	copy(seed[:], fmt.Sprint(words...))
	return identity.KeyFromSeed(seed)
}

// A node is a member of a level 2 session, whose changes must succeed. A copy of one is
// a copy of its disk.
type node struct {
	*Roster
	key identity.Key
	t   require.TestingT
}

// newCrew returns a founder with a recovery key, and a member for each role. All are up to date.
func newCrew(t require.TestingT, range4 string, roles ...Role) []*node {
	h := newHost(t, range4)
	founder := &node{key: hostKey, t: t}
	crew := []*node{founder}
	for i := range roles {
		n := &node{key: keyOf("node", i), t: t}
		r, _, err := h.Admit(hostKey, n.id(), fmt.Sprint("node", i), h.invite(Invite{}), now)
		h.do(r, err)
		crew = append(crew, n)
	}
	founder.do(h.Raise(hostKey, now))
	founder.do(founder.SetRecoveryKey(hostKey, hostKey, recoveryKey.ID(), now))
	for i, role := range roles {
		founder.do(founder.AddAdmin(hostKey, crew[i+1].id(), role, now))
	}
	for _, n := range crew {
		n.Roster = founder.Roster
	}
	return crew
}

func (n *node) id() identity.ID { return n.key.ID() }

func (n *node) do(r *Roster, err error) {
	require.NoError(n.t, err)
	n.Roster = r
}

func (n *node) copy() *node { return &node{n.Roster, n.key, n.t} }

// hear takes in what from has, as a daemon does, and says why it did not take all.
func (n *node) hear(from *node) error { return n.receive(from.Since(n.Head())) }

func (n *node) receive(u Update) (err error) {
	var next *Roster
	switch {
	case u == nil:
		return nil
	case n.Role(n.id()) == RoleNone:
		next, err = n.Apply(u)
	default:
		next, err = n.Merge(n.key, u, now)
	}
	if err != nil || next == n.Roster {
		return err
	}
	n.Roster = next
	return next.Refused()
}

func (n *node) follow(from *node) { require.NoError(n.t, n.hear(from)) }

func (n *node) invite(inv Invite) identity.Key {
	key := identity.NewKey()
	inv.Key, inv.Uses = key.ID(), max(inv.Uses, 1)
	n.do(n.AddInvite(n.key, inv, now))
	return key
}

func (n *node) joiner(id identity.ID, name string, invite identity.Key) Joiner {
	j := Joiner{ID: id, Name: name, Invite: invite.ID(), Position: n.Position(n.id())}
	if n.Role(n.id()) == RoleAdmit {
		j.Voucher = invite.Sign(VoucherPurpose, VoucherText(id, n.id(), j.Position))
	}
	return j
}

func (n *node) admitWith(name string, invite identity.Key) Member {
	r, m, err := n.AdmitJoiner(n.key, n.joiner(newID(), name, invite), now)
	n.do(r, err)
	return m
}

func (n *node) admit(name string) Member { return n.admitWith(name, n.invite(Invite{})) }

func (n *node) remove(id identity.ID) { n.do(n.Remove(n.key, id, ReasonRemoved, now)) }

func (n *node) revoke(other *node) { n.do(n.RemoveAdmin(n.key, other.id(), time.Time{}, now)) }

func (n *node) recover() { n.do(n.Recover(n.key, recoveryKey, time.Time{}, now)) }

func (n *node) grant() *act { return n.team.acts.grantOf(n.id()) }

func (n *node) chain() *chain { return n.team.chainOf(n.grant()) }

// entry signs the next entry of n's chain, whatever it holds.
func (n *node) entry(changes ...*pb.RosterChange) Update {
	rec, err := n.chain().sign(n.key, now, nil, changes)
	require.NoError(n.t, err)
	return rec.signed
}

// forge is entry, for changes that every node takes.
func (n *node) forge(changes ...*pb.RosterChange) { n.do(n.Apply(n.entry(changes...))) }

func (n *node) act(under *act, kind pb.RosterAct_Kind, subject identity.ID, keeps ...*act) *act {
	in := &pb.RosterAct{Kind: kind, Under: under.id[:], Subject: subject[:]}
	for _, kept := range keeps {
		in.Keeps = append(in.Keeps, kept.id[:])
	}
	a, err := signAct(n.key, in)
	require.NoError(n.t, err)
	return a
}

func (n *node) reopen() {
	r, err := Open(session, whole(n.Roster))
	require.NoError(n.t, err)
	requireSame(n.t, n.Roster, r)
	n.Roster = r
}

// describe lists all that a node acts on.
func describe(r *Roster) []string {
	lines := []string{fmt.Sprint(r.Admins(), r.Policy().Source, r.Policy().Set, r.Servers(), r.HostAddrs(), r.Silence(), r.sso, r.zone, r.BarredUsers())}
	for m := range r.Members() {
		lines = append(lines, describeMember(&m))
	}
	for removal := range r.Removals() {
		lines = append(lines, fmt.Sprint(removal))
	}
	for inv := range r.Invites() {
		trust := inv.Trust
		inv.Trust = nil // which would print as its address
		lines = append(lines, fmt.Sprint(inv, trust))
	}
	for _, m := range slices.Concat(slices.Collect(r.People()), slices.Collect(r.dated.all()), slices.Collect(r.barred.all())) {
		lines = append(lines, describeMember(&m))
	}
	return append(lines, fmt.Sprint(r.events.len(), r.removedNames.len()))
}

func describeMember(m *Member) string {
	return fmt.Sprint(m.ID, m.Name, m.nameSet == Stamp{}, m.IPv4, m.Tags, m.Ephemeral, m.Offered, m.Approved, m.Guest, m.Person, m.Standing, m.isBarred, m.Relay)
}

func requireSame(t require.TestingT, want, got *Roster) {
	require.Equal(t, describe(want), describe(got))
	require.True(t, want.Head().Equal(got.Head()), "their heads differ")
}

func memberNames(r *Roster) (names []string) {
	for m := range r.Members() {
		names = append(names, m.Name)
	}
	slices.Sort(names)
	return names
}

func retain(t testing.TB, r retention) {
	was := retained
	retained = r
	t.Cleanup(func() { retained = was })
}

func chainRecordOf(t require.TestingT, b []byte) *pb.ChainRecord {
	rec := new(pb.ChainRecord)
	require.NoError(t, proto.Unmarshal(b, rec))
	return rec
}
