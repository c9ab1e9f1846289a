package roster

import (
	"errors"
	"flag"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"tunneld/identity"
)

func TestAdminsAgree(t *testing.T) {
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		require.NoError(t, seed.Set("1"))
		defer func() { require.NoError(t, seed.Set("0")) }()
	}
	retain(t, retention{entries: 4, members: 1, removals: 1, invites: 1})
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t)
		for range rapid.IntRange(20, 100).Draw(t, "steps") {
			w.step()
		}
		w.finish()
	})
}

// A world is a few nodes that hear of each other only when it says so.
type world struct {
	t       *rapid.T
	nodes   []*node
	keeper  *node // no admin
	disks   map[*node]Update
	backups map[*node]*Roster
	mail    []Update // that was sent once, and may come again to anyone
	now     time.Time
	count   int

	invites  map[identity.ID]identity.Key
	deeds    []deed
	copied   map[Stamp]bool // the entries that some revoker had seen
	lapsed   map[hash]bool  // the grants that some node has taken for void
	disputed bool
}

// A deed is one entry, with what it removed or what shows that it counts.
type deed struct {
	by      *node
	grant   hash
	at      Stamp
	removed identity.ID
	counts  func(*Roster) bool
}

func newWorld(t *rapid.T) *world {
	roles := rapid.SliceOfN(rapid.SampledFrom([]Role{RoleFull, RoleAdmit, RoleNone}), 3, 3).Draw(t, "roles")
	w := &world{
		t: t, nodes: newCrew(t, "10.200.0.0/27", append(roles, RoleNone)...), now: now,
		disks: map[*node]Update{}, backups: map[*node]*Roster{}, invites: map[identity.ID]identity.Key{},
		copied: map[Stamp]bool{}, lapsed: map[hash]bool{},
	}
	w.keeper = w.nodes[4]
	for _, n := range w.nodes {
		w.disks[n], w.backups[n] = whole(n.Roster), n.Roster
	}
	return w
}

func pick[T any](w *world, label string, from ...T) T {
	return from[rapid.IntRange(0, len(from)-1).Draw(w.t, label)]
}

func (w *world) newKey() identity.Key {
	w.count++
	return keyOf("key", w.count)
}

func (w *world) step() {
	n := pick(w, "node", w.nodes...)
	w.now = w.now.Add(pick(w, "clock", time.Second, 0, time.Minute, -time.Minute))
	switch what := pick(w, "what", "admit", "hear", "remove", "invite", "admit", "hear", "edit", "hear", "remove", "admit",
		"hear", "upkeep", "mail", "reopen", "admins", "admins", "people", "people"); {
	case what == "hear":
		_ = w.deliver(n, pick(w, "from", w.nodes...).Since(n.Head()))
	case what == "mail" && len(w.mail) > 0:
		_ = w.deliver(n, pick(w, "letter", w.mail...))
	case what == "reopen":
		w.reopen(n)
	case n.Role(n.id()) != RoleNone:
		// Many are refused, for want of a right, a name or a use of an invite.
		next, err := w.change(n, what)
		if require.NotErrorIs(w.t, err, ErrMalformed); err == nil {
			w.adopt(n, next)
		}
	}
}

func (w *world) change(n *node, what string) (r *Roster, err error) {
	d := deed{by: n, grant: n.grant().id, at: n.chain().nextStamp()}
	name := pick(w, "name", "a", "b", "c")
	members := slices.SortedFunc(n.Members(), func(a, b Member) int { return a.ID.Compare(b.ID) })
	others := slices.DeleteFunc(slices.Clone(members), func(m Member) bool { return w.isNode(m.ID) })
	if len(members) == 0 {
		return n.Roster, nil
	}
	m := pick(w, "member", append(others, pick(w, "any member", members...))...)
	switch open := n.OpenInvites(w.now); {
	case what == "invite", what == "admit" && len(open) == 0:
		key := w.newKey()
		w.invites[key.ID()] = key
		inv := pick(w, "terms", Invite{}, Invite{SignIn: true}, Invite{User: name, Lasts: time.Minute}, Invite{Approve: true}, Invite{Trust: ciTrust})
		inv.Key, inv.Uses, inv.Ephemeral, inv.Tags = key.ID(), pick(w, "uses", 50, 1, 2), pick(w, "ephemeral", false, true), []string{name}
		r, err = n.AddInvite(n.key, inv, w.now)
		d.counts = func(r *Roster) bool { return r.HonoursPass(key.ID()) }
	case what == "admit":
		id := w.newKey().ID()
		j := n.joiner(id, name, w.invites[pick(w, "invite", open...).Key])
		j.Person, j.Token = Person{User: name, Subject: "id " + name, Expires: w.now.Add(time.Minute)}, Token{[32]byte{name[0]}, w.now}
		r, _, err = n.AdmitJoiner(n.key, j, w.now)
		d.counts = func(r *Roster) bool { return r.Has(id) }
	case what == "remove" && !w.isNode(m.ID):
		r, err = n.Remove(n.key, m.ID, ReasonRemoved, w.now)
		d.removed = m.ID
	case what == "upkeep":
		r, err = n.Upkeep(n.key, w.now)
	case what == "people":
		return w.changePeople(n, m, name)
	case what == "admins":
		return w.changeAdmins(n)
	default:
		text := w.newKey().ID().Short()
		switch pick(w, "edit", "name", "tags", "policy", "guest", "revoke") {
		case "name":
			r, err = n.Rename(n.key, m.ID, name, w.now)
		case "tags":
			r, err = n.SetTags(n.key, m.ID, []string{text}, w.now)
			d.counts = func(r *Roster) bool { is, _ := r.Member(m.ID); return slices.Contains(is.Tags, text) }
		case "policy":
			r, err = n.SetPolicy(n.key, text, nil, w.now)
			d.counts = func(r *Roster) bool { return r.Policy().Source == text }
		case "guest":
			r, _, err = n.AddGuest(n.key, name, Guest{w.newKey().ID(), m.ID}, w.now)
		case "revoke":
			r, err = n.RevokeInvite(n.key, pick(w, "invite", append(open, Invite{})...).Key, w.now)
		}
	}
	if err == nil {
		w.deeds = append(w.deeds, d)
	}
	return r, err
}

func (w *world) changePeople(n *node, m Member, user string) (*Roster, error) {
	switch pick(w, "deed", "renew", "expire", "remove", "approve", "allow", "provider") {
	case "renew":
		m.Person.Groups, m.Person.Expires, m.Person.Ended = []string{user}, w.now.Add(time.Minute), pick(w, "ended", false, true)
		return n.SetPerson(n.key, m.ID, m.Person, w.now)
	case "expire":
		return n.SetStanding(n.key, m.ID, Standing{Until: w.now.Add(time.Second), Pending: m.Standing.Pending}, w.now)
	case "approve":
		return n.SetStanding(n.key, m.ID, Standing{}, w.now)
	case "remove":
		return n.RemoveUser(n.key, user, w.now)
	case "allow":
		return n.AllowUser(n.key, user, w.now)
	}
	return n.SetSSO(n.key, SSO{Issuer: user}, w.now)
}

func (w *world) isNode(id identity.ID) bool {
	return slices.ContainsFunc(w.nodes, func(n *node) bool { return n.id() == id })
}

func (w *world) changeAdmins(n *node) (r *Roster, err error) {
	other := pick(w, "admin", w.nodes[:4]...)
	switch pick(w, "act", "add", "revoke", "back up", "revoke", "restore", "add", "recover") {
	case "add":
		return n.AddAdmin(n.key, other.id(), pick(w, "role", RoleFull, RoleAdmit), w.now)
	case "back up":
		w.backups[n] = n.Roster
		return n.Roster, nil
	case "restore":
		if w.deliver(w.keeper, n.Since(w.keeper.Head())) != nil { // or what it alone had is lost with its disk
			return n.Roster, nil
		}
		return w.backups[n].Restore(n.key, w.now)
	case "revoke":
		r, err = n.RemoveAdmin(n.key, other.id(), time.Time{}, w.now)
	case "recover":
		r, err = n.Recover(n.key, recoveryKey, time.Time{}, w.now)
	}
	if err == nil {
		for _, d := range w.deeds {
			c := n.team.chain(d.at.Epoch)
			w.copied[d.at] = w.copied[d.at] || c != nil && c.last().Seq >= d.at.Seq && r.team.chain(c.id) == nil
		}
		require.Equal(w.t, n.Len(), r.Len(), "the copy keeps what its signer had")
	}
	return r, err
}

func (w *world) deliver(n *node, u Update) error {
	w.mail = append(w.mail, u)
	next := n.copy()
	err := next.receive(u)
	w.disputed = w.disputed || errors.Is(err, ErrDuel) || errors.Is(err, ErrDiverged)
	w.adopt(n, next.Roster)
	return err
}

// adopt stores a roster as a daemon does, and checks all that must hold of any.
func (w *world) adopt(n *node, r *Roster) {
	before := n.Roster
	if n.Roster = r; r == before {
		return
	}
	if r.Extends(before.Head()) {
		w.disks[n] = slices.Concat(w.disks[n], r.Since(before.Head()))
	} else {
		w.disks[n] = whole(r)
	}
	for id := range before.team.acts.active {
		w.lapsed[id] = w.lapsed[id] || r.team.acts.active[id] == nil
	}
	afresh := (&team{acts: r.team.acts, chains: r.team.chains}).merged(nil, touched{})
	requireSame(w.t, afresh, r)
	require.Equal(w.t, afresh.team.clashes, r.team.clashes)

	listed, held := map[identity.ID]string{}, map[string]bool{}
	for m := range before.Members() {
		listed[m.ID] = describeMember(&m)
	}
	for _, c := range r.Diff(before).Members {
		was := listed[c.ID()]
		require.Equal(w.t, was == "", c.Was == nil)
		if delete(listed, c.ID()); c.Is != nil {
			listed[c.ID()] = describeMember(c.Is)
		}
		require.NotEqual(w.t, was, listed[c.ID()], "Diff lists a member that has not changed")
	}
	require.Len(w.t, listed, r.Len())
	for m := range r.members.all() {
		require.Equal(w.t, describeMember(&m), listed[m.ID], "Diff misses a change")
		require.False(w.t, held[m.Name] || held[m.IPv4.String()] || r.Removed(m.ID))
		held[m.Name], held[m.IPv4.String()] = true, true
		require.False(w.t, r.Barred(m.Person) && r.Active(m.ID, w.now), "a person who is kept out has access")
	}
}

func (w *world) reopen(n *node) {
	r, err := Open(session, w.disks[n])
	require.NoError(w.t, err)
	requireSame(w.t, n.Roster, r)
	n.reopen()
}

// heal has all hear from all, and returns what is still refused.
func (w *world) heal() (refused error) {
	for range 8 {
		refused = nil
		changed := false
		for _, n := range w.nodes {
			for _, from := range w.nodes {
				before := n.Roster
				err := w.deliver(n, from.Since(n.Head()))
				if errors.Is(err, ErrDiverged) {
					_ = w.deliver(from, whole(n.Roster))
				}
				refused, changed = errors.Join(refused, err), changed || n.Roster != before
			}
		}
		if !changed {
			break
		}
	}
	return refused
}

func (w *world) agreed() bool {
	return !slices.ContainsFunc(w.nodes, func(n *node) bool { return !n.Head().Equal(w.keeper.Head()) })
}

func (w *world) finish() {
	refused := w.heal()
	if !w.disputed {
		w.checkDeeds()
		refused = w.heal()
	}
	if !w.agreed() {
		require.True(w.t, w.disputed, "nodes differ, and none saw a duel or a fork: %v", refused)
		r, err := w.keeper.Recover(w.keeper.key, recoveryKey, time.Time{}, w.now.Add(time.Hour))
		require.NoError(w.t, err)
		w.adopt(w.keeper, r)
		require.NoError(w.t, w.heal())
	}
	for _, n := range w.nodes {
		requireSame(w.t, w.keeper.Roster, n.Roster)
	}
	w.reopen(w.keeper)
}

func (w *world) checkDeeds() {
	for _, d := range w.deeds {
		r := d.by.Roster
		stands := r.team.acts.active[d.grant] != nil
		if !stands && d.counts != nil && !w.copied[d.at] {
			require.False(w.t, d.counts(r), "an entry counts that lies beyond its cut-off")
		}
		if !stands || w.lapsed[d.grant] || !r.Has(d.removed) {
			continue
		}
		// The roster forgets a removal in the end. If a copy then brings the admission
		// back, it is for the admin's log.
		own := r.team.chain(d.at.Epoch)
		require.True(w.t, own.checkpoint != nil && !own.removals.has(Removal{ID: d.removed}) && slices.ContainsFunc(w.deeds, func(admission deed) bool {
			return w.copied[admission.at] && admission.counts != nil && admission.counts(r)
		}), "the removal of %s is lost", d.removed.Short())
		again, err := r.Remove(d.by.key, d.removed, ReasonRemoved, w.now)
		require.NoError(w.t, err)
		w.adopt(d.by, again)
	}
}
