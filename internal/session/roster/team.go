package roster

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"slices"

	"tunneld/identity"
)

// A team is what a level 2 roster is merged from. It never changes.
type team struct {
	acts   *acts
	chains []*chain // by rising number

	// These come of the merge.
	clashes []clash
	awaited map[identity.ID]bool        // invites and gateways for want of which an admission does not count, and members that invites replace
	heirs   map[identity.ID]identity.ID // by forerunner
	journal *journal
	refused error
}

// A clash is a member that the merge had to rename, renumber or remove.
type clash struct {
	id      identity.ID
	note    string
	surplus bool
}

// A journal lists the members touched since the state was last merged whole.
type journal struct {
	members  []identity.ID
	previous *journal
}

// A claim is a member as the chains describe it, before any clash is settled.
type claim struct {
	Member
	chain    *chain      // that admitted it
	replaces identity.ID // as its invite says
}

func (t *team) chain(id uint64) *chain {
	if i, found := t.search(id); found {
		return t.chains[i]
	}
	return nil
}

func (t *team) search(id uint64) (int, bool) {
	return slices.BinarySearchFunc(t.chains, id, func(c *chain, id uint64) int { return cmp.Compare(c.id, id) })
}

// put adds a chain or replaces it, in a team that is being made.
func (t *team) put(c *chain) {
	if i, found := t.search(c.id); found {
		t.chains[i] = c
	} else {
		t.chains = slices.Insert(t.chains, i, c)
	}
}

func (t *team) head() Head {
	h := Head{acts: t.acts.digest}
	for _, c := range t.chains {
		h.marks = append(h.marks, c.last().mark)
	}
	return h
}

// invite returns an invite with all its uses, or nil.
func (t *team) invite(key identity.ID) *Invite {
	var inv *Invite
	uses, admitted := make(map[uint64]use), 0
	for _, c := range t.chains {
		if made, ok := c.invites.find(Invite{Key: key}); ok && inv == nil {
			inv = &made
		}
		for _, u := range c.usesOf(key) {
			u.merge(uses[u.chain])
			uses[u.chain] = u
		}
		tally, _ := c.admitted.find(tally{key: key})
		admitted += tally.count
	}
	if inv == nil {
		return nil
	}
	inv.limit, inv.usedBefore = inv.Uses, inv.Used
	if inv.Revoked {
		inv.limit = min(inv.Uses, inv.Used)
	}
	used := int64(inv.Used)
	for _, u := range uses {
		if used += int64(u.count); u.revoked {
			inv.Revoked, inv.limit = true, min(inv.limit, u.limit)
		}
	}
	inv.Used = int(min(used, math.MaxInt32))
	inv.joined = int(min(max(used, int64(inv.usedBefore)+int64(admitted)), int64(inv.Uses)))
	inv.overused = used > int64(inv.limit) || admitted > inv.limit-inv.usedBefore
	return inv
}

// ownClaim returns the admission of a key that counts, with its edits, and its removal.
// Either may be nil.
func (t *team) ownClaim(id identity.ID) (best *claim, removal *Removal) {
	key := &Member{ID: id}
	for _, c := range t.chains {
		if m := c.admissions.get(key); m != nil {
			if next := t.admit(c, *m); next != nil && (best == nil || next.compare(best) < 0) {
				best = next
			}
		}
	}
	for _, c := range t.chains {
		if r := c.removals.get(&Removal{ID: id}); r != nil && removal == nil && (!c.limited() || best == nil || best.removableBy(c.grant.subject)) {
			removal = r
		}
		if edit := c.edits.get(key); edit != nil && best != nil {
			best.edit(*edit)
		}
	}
	if best != nil {
		best.isBarred = t.barred(best.Person)
	}
	return best, removal
}

// edit applies one. Only a sign-in changes a member's person, and never to another.
func (c *claim) edit(edit Member) {
	if !c.signedIn || edit.Person.Subject != c.Person.Subject {
		edit.personSet = Stamp{}
	}
	c.takeLatest(&edit)
}

// admit gives m what its invite says, or returns nil if no chain has that. Only a sign-in admits a guest.
func (t *team) admit(c *chain, m Member) *claim {
	if m.joining == nil {
		return &claim{Member: m, chain: c}
	}
	for _, maker := range t.chains {
		if inv := maker.invites.get(&Invite{Key: m.joining.invite}); inv != nil && (m.Guest == nil || inv.SignIn) {
			inv.shape(&m)
			return &claim{m, c, inv.Replaces}
		}
	}
	return nil
}

// compare puts first the claim that wins a clash. Dates come last, since an admin can forge them.
func (c *claim) compare(other *claim) int {
	return cmp.Or(cmp.Compare(other.admitter(), c.admitter()), c.Joined.Compare(other.Joined), c.ID.Compare(other.ID))
}

// admitter returns the role of the admin that admitted m. It goes by the voucher,
// so that a copy in a full admin's chain gains nothing.
func (m *Member) admitter() Role {
	if m.joining != nil && len(m.joining.voucher) > 0 {
		return RoleAdmit
	}
	return RoleFull
}

// merged returns the roster that t adds up to. before is the one that it came from, or nil.
func (t *team) merged(before *Roster, touched touched) *Roster {
	r := &Roster{host: t.acts.founding.subject, head: t.head(), team: t}
	if before == nil || before.team == nil || before.team.acts != t.acts || touched.all || !r.mergeTouched(before, touched) {
		r.mergeAll()
	}
	r.reach, r.policy, r.silence, r.sso = reach{}, Policy{}, Silence{}, SSO{}
	for _, c := range t.chains {
		r.reach.takeLatest(c.reach)
		latest(&r.policy, &r.policy.Set, c.policy, c.policy.Set)
		latest(&r.silence, &r.silence.set, c.silence, c.silence.set)
		latest(&r.sso, &r.sso.set, c.sso, c.sso.set)
	}
	r.policy = t.inherited(r.policy)
	return r
}

// mergeTouched is mergeAll at the cost of what has changed. It gives up where one
// member's fate may hang on another's.
func (r *Roster) mergeTouched(before *Roster, touched touched) bool {
	t := r.team
	t.clashes, t.awaited, t.journal = nil, before.team.awaited, &journal{touched.members, before.team.journal}
	if t.heirs = before.team.heirs; len(before.team.clashes) > 0 {
		return false
	}
	r.state = before.clone()
	for _, key := range touched.invites {
		if inv := t.invite(key); inv != nil {
			if was, known := before.Invite(key); inv.overused || t.awaited[key] || inv.Replaces != (identity.ID{}) || known && !was.sameTerms(*inv) {
				return false
			}
			r.invites.put(inv)
		}
	}
	for _, id := range touched.members {
		c, removal := t.claim(id)
		if t.awaited[id] || r.hangsOnInvite(id) || len(r.Guests(id)) > 0 && removal != nil {
			return false
		}
		if c != nil && (c.Guest != nil && !r.isGateway(c.Guest.Gateway) || r.zone.hasRecord(c.Name)) {
			return false
		}
		if was, ok := before.Member(id); before.Removed(id) && removal == nil || ok && c != nil && (was.Guest == nil) != (c.Guest == nil) {
			return false
		}
		if removal != nil && !before.Removed(id) {
			r.remove(*removal)
		} else if removal != nil && *removal != *before.removals.get(removal) || removal == nil && c != nil && r.putMember(c.Member) != nil {
			return false
		}
	}
	for _, e := range touched.events {
		if r.events.put(e) {
			return false
		}
	}
	return true
}

// hangsOnInvite reports whether an admission of id names an invite that is unknown or overused,
// or that replaces a member.
func (r *Roster) hangsOnInvite(id identity.ID) bool {
	return slices.ContainsFunc(r.team.chains, func(c *chain) bool {
		m := c.admissions.get(&Member{ID: id})
		if m == nil || m.joining == nil {
			return false
		}
		inv, known := r.Invite(m.joining.invite)
		return !known || inv.overused || inv.Replaces != identity.ID{}
	})
}

func (t *team) admitted(id identity.ID) bool {
	return slices.ContainsFunc(t.chains, func(c *chain) bool { return c.admissions.has(Member{ID: id}) })
}

// admittedBy reports whether any admission names an invite.
func (t *team) admittedBy(invite identity.ID) bool {
	return slices.ContainsFunc(t.chains, func(c *chain) bool { return c.admitted.has(tally{key: invite}) })
}

func (r *Roster) overused(c *claim) bool {
	inv, _ := r.Invite(c.joining.invite)
	return inv.overused
}

func (r *Roster) isGateway(id identity.ID) bool {
	m, ok := r.Member(id)
	return ok && m.Guest == nil
}

func (r *Roster) mergeAll() {
	t := r.team
	t.clashes, t.awaited, t.journal = nil, make(map[identity.ID]bool), new(journal)
	t.heirs = make(map[identity.ID]identity.ID)
	r.state = newState()
	r.ranges, r.zone = t.acts.founding.ranges, t.zone()
	ids := make(map[identity.ID]bool)
	for _, c := range t.chains {
		c.invites.each(func(inv *Invite) { r.invites.put(t.invite(inv.Key)) })
		c.events.each(func(e *Event) { r.events.put(e) })
		c.admissions.each(func(m *Member) { ids[m.ID] = true })
		c.removals.each(func(removal *Removal) { ids[removal.ID] = true })
	}
	for _, c := range t.chains {
		c.admitted.each(func(by *tally) { t.awaited[by.key] = !r.invites.has(Invite{Key: by.key}) })
	}
	r.invites.each(func(inv *Invite) {
		if inv.Replaces != (identity.ID{}) {
			t.awaited[inv.Replaces] = true
		}
	})
	var members, guests []*claim
	byInvite := make(map[identity.ID][]*claim)
	for id := range ids {
		c, removal := t.claim(id)
		if c != nil && c.joining != nil && r.overused(c) {
			byInvite[c.joining.invite] = append(byInvite[c.joining.invite], c)
		}
		switch {
		case removal != nil:
			r.remove(*removal)
		case c != nil && c.Guest != nil:
			guests = append(guests, c)
		case c != nil:
			members = append(members, c)
		}
	}
	for key, claims := range byInvite {
		inv, _ := r.Invite(key)
		r.removeSurplus(inv, claims)
	}
	r.succeed(members)
	gateways := make(map[identity.ID]bool)
	members = slices.DeleteFunc(members, func(c *claim) bool {
		gateways[c.ID] = !r.Removed(c.ID)
		return !gateways[c.ID]
	})
	for _, c := range guests {
		if gateways[c.Guest.Gateway] {
			members = append(members, c)
		} else {
			t.awaited[c.Guest.Gateway] = true
		}
	}
	r.place(members)
	slices.SortFunc(t.clashes, func(a, b clash) int { return a.id.Compare(b.id) })
}

// removeSurplus removes those who joined by an invite beyond its uses. Each admission
// says which use its admin took it for, so those that are forgotten still count.
func (r *Roster) removeSurplus(inv Invite, claims []*claim) {
	slices.SortFunc(claims, func(a, b *claim) int { return cmp.Compare(a.joining.use, b.joining.use) })
	use, surplus := int64(inv.usedBefore), 0
	for _, c := range claims {
		if use = max(use+1, int64(c.joining.use)); use > int64(inv.limit) {
			surplus++
		}
	}
	slices.SortFunc(claims, (*claim).compare)
	for _, c := range claims[len(claims)-surplus:] {
		if !r.Removed(c.ID) {
			r.remove(Removal{ID: c.ID, Name: c.Name, Reason: ReasonSurplus, Time: c.Joined, Ephemeral: c.Ephemeral})
			r.team.clashes = append(r.team.clashes, clash{c.ID, "joined by invite " + inv.ID() + " beyond its uses", true})
		}
	}
}

// place puts members in, and finds room for those whose name or address a better claim has.
func (r *Roster) place(claims []*claim) {
	outOfLane := func(c *claim) int {
		if c.chain.limited() && r.ranges.laneOf(c.offset) != c.chain.grant.lane {
			return 1
		}
		return 0
	}
	slices.SortFunc(claims, func(a, b *claim) int { return cmp.Or(outOfLane(a)-outOfLane(b), a.compare(b)) })
	names, offsets := make(map[string]*claim), make(map[uint32]*claim)
	for _, c := range slices.Backward(claims) {
		names[c.Name], offsets[c.offset] = c, c
	}
	spare := newSpareOffsets(r.ranges.size(), maps.Keys(offsets))
	for _, c := range claims {
		m := c.Member
		if names[m.Name] != c || r.zone.hasRecord(m.Name) {
			// An admin can make IDs up, and like ones would all try the same names.
			m.Name = nameFor(sha256.Sum256(m.ID[:]), m.Name, func(name string) bool {
				return names[name] != nil || r.nameInUse(name) || r.zone.hasRecord(name) || r.zone.targeted[name]
			})
		}
		if offsets[m.offset] != c || m.offset == 0 || m.offset > spare.size {
			m.offset = spare.take(binary.BigEndian.Uint32(m.ID[:])%spare.size + 1)
		}
		if r.putMember(m) != nil {
			r.remove(Removal{ID: m.ID, Name: m.Name, Reason: ReasonSurplus, Time: m.Joined, Ephemeral: m.Ephemeral})
			r.team.clashes = append(r.team.clashes, clash{m.ID, "was removed for lack of room", true})
		} else if m.Name != c.Name || m.offset != c.offset {
			was, _ := r.ranges.at(c.offset)
			r.team.clashes = append(r.team.clashes, clash{id: m.ID, note: fmt.Sprintf("was %s at %s, which clashed with another member or a record", c.Name, was)})
		}
	}
}
