package roster

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"tunneld/identity"
	"tunneld/internal/wire/pb"
)

// A set is what one chain's entries add up to: its admin's own records.
type set struct {
	admissions table[Member]
	edits      table[Member] // only their fields that have a stamp count
	removals   table[Removal]
	invites    table[Invite]
	uses       table[use]
	admitted   table[tally] // of admissions, by invite
	events     table[Event]
	bars       table[bar]
	tokens     table[Token]
	dns        table[dnsEntry]

	lastAddress uint32
	reach       reach
	policy      Policy
	silence     Silence
	sso         SSO
	origin      origin
}

// A use is how often one chain has redeemed an invite, and whether it has revoked it.
type use struct {
	key     identity.ID
	chain   uint64
	count   int
	revoked bool
	limit   int // if revoked: the uses that the revoker had seen
}

type tally struct {
	key   identity.ID
	count int
}

// An origin places a chain among those of its signer.
type origin struct {
	began, restored uint64
	closes          []uint64
}

// touched is what entries may have changed in the merged state.
type touched struct {
	members, invites []identity.ID
	events           []*Event
	all              bool
	skipped          bool // a set came in place of entries
}

func (t *touched) add(more touched) {
	t.members, t.invites = append(t.members, more.members...), append(t.invites, more.invites...)
	t.events, t.all, t.skipped = append(t.events, more.events...), t.all || more.all, t.skipped || more.skipped
}

func newSet() set {
	s := newState()
	return set{
		admissions: s.members, edits: s.members.clone(), removals: s.removals, invites: s.invites, events: s.events,
		uses:     newTable(func(a, b *use) int { return cmp.Or(a.key.Compare(b.key), cmp.Compare(a.chain, b.chain)) }),
		bars:     newTable(func(a, b *bar) int { return cmp.Compare(a.key, b.key) }),
		tokens:   newTable(func(a, b *Token) int { return slices.Compare(a.Hash[:], b.Hash[:]) }),
		dns:      newTable(func(a, b *dnsEntry) int { return cmp.Or(cmp.Compare(a.kind, b.kind), cmp.Compare(a.name, b.name)) }),
		admitted: newTable(func(a, b *tally) int { return a.key.Compare(b.key) }),
	}
}

func (s *set) clone() set {
	c := *s
	c.admissions, c.edits, c.removals = s.admissions.clone(), s.edits.clone(), s.removals.clone()
	c.invites, c.uses, c.admitted, c.events = s.invites.clone(), s.uses.clone(), s.admitted.clone(), s.events.clone()
	c.bars, c.tokens, c.dns = s.bars.clone(), s.tokens.clone(), s.dns.clone()
	return c
}

// put applies one change. Records merge with those that they meet, so a set can take
// in the whole of another. After an error s is of no use.
func (s *set) put(change *pb.RosterChange, t *touched) error {
	var d decoder
	switch c := change.GetKind().(type) {
	case *pb.RosterChange_Member:
		m := d.member(c.Member)
		if !s.admissions.has(m) {
			s.admissions.put(&m)
			s.count(&m, +1)
		}
		if m.joining != nil {
			t.invites = append(t.invites, m.joining.invite)
		}
		t.members = append(t.members, m.ID)
	case *pb.RosterChange_Edit:
		edit := d.edit(c.Edit)
		if earlier, ok := s.edits.find(edit); ok {
			edit.takeLatest(&earlier)
		}
		s.edits.put(&edit)
		t.members = append(t.members, edit.ID)
	case *pb.RosterChange_Removal:
		removal := d.removal(c.Removal)
		s.removals.put(&removal)
		t.members = append(t.members, removal.ID)
	case *pb.RosterChange_Invite:
		inv := d.invite(c.Invite)
		s.invites.put(inv)
		t.invites = append(t.invites, inv.Key)
	case *pb.RosterChange_Use:
		u := use{d.id(c.Use.GetKey()), c.Use.GetChain(), d.count(c.Use.GetCount()), c.Use.GetRevoked(), d.count(c.Use.GetLimit())}
		if earlier, ok := s.uses.find(u); ok {
			u.merge(earlier)
		}
		s.uses.put(&u)
		t.invites = append(t.invites, u.key)
	case *pb.RosterChange_Event:
		e := d.event(c.Event)
		s.events.put(e)
		t.events = append(t.events, e)
	case *pb.RosterChange_LastAddress:
		s.lastAddress = c.LastAddress
	case *pb.RosterChange_Reach:
		s.reach.takeLatest(d.reach(c.Reach))
	case *pb.RosterChange_Policy:
		p := d.policy(c.Policy)
		latest(&s.policy, &s.policy.Set, p, p.Set)
	case *pb.RosterChange_Silence:
		silence := d.silence(c.Silence)
		latest(&s.silence, &s.silence.set, silence, silence.set)
	case *pb.RosterChange_Sso:
		sso := d.sso(c.Sso)
		latest(&s.sso, &s.sso.set, sso, sso.set)
	case *pb.RosterChange_Bar:
		b := d.bar(c.Bar)
		if earlier, _ := s.bars.find(b); b.set.compare(earlier.set) > 0 {
			s.bars.put(&b)
		}
		t.all = true
	case *pb.RosterChange_Dns:
		e := d.dnsEntry(c.Dns)
		if earlier, _ := s.dns.find(e); e.set.compare(earlier.set) > 0 {
			s.dns.put(&e)
		}
		t.all = true
	case *pb.RosterChange_Token:
		s.tokens.put(&Token{d.id(c.Token.GetHash()), decodeTime(c.Token.GetExpires())})
	case *pb.RosterChange_Origin:
		s.origin, t.all = origin{c.Origin.GetBegan(), c.Origin.GetRestored(), slices.Clone(c.Origin.GetCloses())}, true
	default:
		s.forget(change, &d)
		t.all = true
	}
	return d.err
}

func (s *set) forget(change *pb.RosterChange, d *decoder) {
	switch c := change.GetKind().(type) {
	case *pb.RosterChange_ForgetMember:
		key := &Member{ID: d.id(c.ForgetMember)}
		if m := s.admissions.get(key); m != nil {
			s.count(m, -1)
		}
		s.admissions.delete(key)
		s.edits.delete(key)
	case *pb.RosterChange_ForgetRemoval:
		s.removals.delete(&Removal{ID: d.id(c.ForgetRemoval)})
	case *pb.RosterChange_ForgetDns:
		s.dns.delete(&dnsEntry{dnsKey: dnsKey{c.ForgetDns.GetKind(), c.ForgetDns.GetName()}})
	case *pb.RosterChange_ForgetToken:
		s.tokens.delete(&Token{Hash: d.id(c.ForgetToken)})
	case *pb.RosterChange_ForgetInvite:
		key := d.id(c.ForgetInvite)
		s.invites.delete(&Invite{Key: key})
		for _, u := range s.usesOf(key) {
			s.uses.delete(&u)
		}
	default:
		d.check(errUnknownKind)
	}
}

func (s *set) count(m *Member, by int) {
	if m.joining == nil {
		return
	}
	t, _ := s.admitted.find(tally{key: m.joining.invite})
	if t = (tally{m.joining.invite, t.count + by}); t.count > 0 {
		s.admitted.put(&t)
	} else {
		s.admitted.delete(&t)
	}
}

func (s *set) usesOf(key identity.ID) (uses []use) {
	for u := range s.uses.from(use{key: key}) {
		if u.key != key {
			break
		}
		uses = append(uses, u)
	}
	return uses
}

func (u *use) merge(other use) {
	u.count = max(u.count, other.count)
	if other.revoked && (!u.revoked || other.limit < u.limit) {
		u.revoked, u.limit = true, other.limit
	}
}

// trimEvents keeps the latest, as a checkpoint does.
func (s *set) trimEvents() {
	events := slices.SortedFunc(s.events.all(), byTime)
	for _, e := range events[:max(0, len(events)-MaxHistory)] {
		s.events.delete(&e)
	}
}

// records returns the changes that put all of s into another set.
func (s *set) records() []*pb.RosterChange {
	out := []*pb.RosterChange{s.reach.encode(), s.policy.encode(), s.silence.encode()}
	s.invites.each(func(inv *Invite) { out = append(out, inv.encode()) })
	s.uses.each(func(u *use) { out = append(out, u.encode()) })
	s.admissions.each(func(m *Member) { out = append(out, m.encode()) })
	s.edits.each(func(m *Member) { out = append(out, m.encodeEdit()) })
	s.removals.each(func(r *Removal) { out = append(out, r.encode()) })
	s.events.each(func(e *Event) { out = append(out, e.encode()) })
	s.bars.each(func(b *bar) { out = append(out, b.encode()) })
	s.tokens.each(func(t *Token) { out = append(out, t.encode()) })
	s.dns.each(func(e *dnsEntry) { out = append(out, e.encode()) })
	if s.sso.set != (Stamp{}) {
		out = append(out, s.sso.encode())
	}
	return out
}

// encode returns the one encoding of s, whose hash a checkpoint holds.
func (s *set) encode() ([]byte, error) {
	changes := append(s.records(), encodeLastAddress(s.lastAddress), s.origin.encode())
	return proto.MarshalOptions{Deterministic: true}.Marshal(&pb.ChainSet{Changes: changes})
}
