package roster

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"tunneld/identity"
	"tunneld/internal/wire/pb"
)

// A Level says which kind of roster a session has, or the highest that a node can read.
type Level uint32

// The levels.
const (
	Level1 Level = 1 // the founder alone signs
	Level2 Level = 2 // several admins, a recovery key, checkpoints

	// MaxLevel is the highest that this version speaks.
	MaxLevel = Level2
)

// A Role is what a key may sign. Each may do all that those before it may.
type Role int

// The roles.
const (
	RoleNone  Role = iota
	RoleAdmit      // redeem invites, and remove ephemeral members
	RoleFull
)

// An Admin is a key that may sign. It is a member's, unless that has just been removed.
type Admin struct {
	ID    identity.ID
	Role  Role
	Since time.Time   // zero for the founder
	By    identity.ID // who granted it; zero for the founder, and after a recovery
	Heard time.Time   // when it last signed, by its own clock; zero at level 1
}

// ErrLevel refuses an operation that a level 1 roster cannot hold.
var ErrLevel = errors.New("that needs the session to be at level 2; run `tunneld level 2` on its host")

// tooOldPolicy is what the first release is left with. It cannot read it, and so denies all.
const tooOldPolicy = "this_session_needs_a_newer_tunneld = true\n"

// Level returns the session's.
func (r *Roster) Level() Level { return r.Head().Level() }

// Role returns what id may sign. In a nil Roster, nothing.
func (r *Roster) Role(id identity.ID) Role {
	switch {
	case r == nil:
	case r.team == nil && id == r.host:
		return RoleFull
	case r.team != nil:
		if grant := r.team.acts.grantOf(id); grant != nil {
			return grant.role
		}
	}
	return RoleNone
}

// BringsNews reports whether every member must be able to reach id, to hear of changes: it is an
// admin, or the host of a session with no server.
func (r *Roster) BringsNews(id identity.ID) bool {
	return r.Role(id) != RoleNone || r.Serverless() && id == r.host
}

// Admins returns the full admins and then the others, each kind by seniority.
func (r *Roster) Admins() (admins []Admin) {
	if r.team == nil {
		return []Admin{{ID: r.host, Role: RoleFull}}
	}
	for _, grant := range r.team.acts.active {
		if r.team.acts.grantOf(grant.subject) != grant {
			continue
		}
		admin := Admin{ID: grant.subject, Role: grant.role, Since: grant.time, Heard: r.team.chainOf(grant).last().time}
		if grant.is(pb.RosterAct_GRANT) {
			admin.By = grant.signer
		}
		admins = append(admins, admin)
	}
	slices.SortFunc(admins, func(a, b Admin) int { return cmp.Or(int(b.Role-a.Role), a.Since.Compare(b.Since), a.ID.Compare(b.ID)) })
	return admins
}

// AdminNames names the members that have at least this role, for a sentence: "a, b or c".
func (r *Roster) AdminNames(role Role) string {
	var names []string
	for _, admin := range r.Admins() {
		if m, ok := r.Member(admin.ID); ok && admin.Role >= role {
			names = append(names, m.Name)
		}
	}
	if len(names) < 2 {
		return cmp.Or(strings.Join(names, ""), "an admin")
	}
	return strings.Join(names[:len(names)-1], ", ") + " or " + names[len(names)-1]
}

// RecoveryKey returns the public half of the recovery key, if there is one.
func (r *Roster) RecoveryKey() (identity.ID, bool) {
	if r.team == nil || len(r.team.acts.keys) == 0 {
		return identity.ID{}, false
	}
	return r.team.acts.recoveryKey().subject, true
}

// Position is how long an admin's chain is, which a joiner's voucher names.
func (r *Roster) Position(admin identity.ID) uint64 {
	if r.team == nil || r.Role(admin) == RoleNone {
		return 0
	}
	return r.team.chainOf(r.team.acts.grantOf(admin)).last().Seq
}

// Pins returns what an invite must hold, so that its joiner takes no roster from
// before the latest recovery key, recovery and revocations.
func (r *Roster) Pins() (pins []uint64) {
	const pinnedRevocations = 8
	if r.team == nil {
		return nil
	}
	acts := r.team.acts
	revocations := ofKind(acts.rest, pb.RosterAct_REVOCATION)
	// One of each key that was an admin: others keep nobody out.
	revocations = slices.DeleteFunc(revocations, func(a *act) bool {
		return a.subject != acts.root.subject && !slices.ContainsFunc(acts.rest, func(g *act) bool { return g.is(pb.RosterAct_GRANT) && g.subject == a.subject })
	})
	slices.SortStableFunc(revocations, func(a, b *act) int { return b.time.Compare(a.time) })
	pinned := slices.Compact([]*act{acts.root, acts.recoveryKey()})
	for _, a := range append(pinned, revocations[:min(len(revocations), pinnedRevocations)]...) {
		pins = append(pins, a.pin())
	}
	return pins
}

// HasPins reports whether r has every act that an invite pins, and no revocation that a
// node which had those first would refuse.
func (r *Roster) HasPins(pins []uint64) bool {
	if r.team == nil || len(pins) == 0 {
		return len(pins) == 0
	}
	acts := r.team.acts
	pinned := slices.DeleteFunc(acts.all(), func(a *act) bool { return !slices.Contains(pins, a.pin()) })
	return len(pinned) == len(pins) && acts.followsFrom(acts.rest, ofKind(pinned, pb.RosterAct_REVOCATION))
}

// WarnOldNodes signs the entry that ends level 1 for nodes that cannot go further.
func (r *Roster) WarnOldNodes(key identity.Key, now time.Time) (*Roster, error) {
	if r.team != nil {
		return r, nil
	}
	return r.commit(key, now, Event{Kind: EventTooOld, Detail: "the session moves to level 2, which needs a newer version of tunneld"},
		&pb.RosterChange{Kind: &pb.RosterChange_NextLevel{NextLevel: uint32(Level2)}}, Policy{Source: tooOldPolicy, Set: r.nextStamp()}.encode())
}

// justWarned reports whether Raise is about to follow WarnOldNodes. A snapshot
// meanwhile would give old nodes the real policy back.
func (r *Roster) justWarned(now time.Time) bool {
	for e := range r.events.all() {
		if e.Kind == EventTooOld && now.Sub(e.Time).Abs() < time.Minute {
			return true
		}
	}
	return false
}

// Raise moves the session to level 2. It returns r if it is there.
func (r *Roster) Raise(key identity.Key, now time.Time) (*Roster, error) {
	if r.team != nil {
		return r, nil
	}
	if key.ID() != r.host {
		return nil, ErrNotHost
	}
	// It has no date, so that a founder restored from level 1 makes the same again.
	founding, err := signAct(key, &pb.RosterAct{Kind: pb.RosterAct_FOUNDING, Subject: r.host[:], Ranges: r.ranges.encode().GetRanges()})
	if err != nil {
		return nil, err
	}
	w := &writer{r: r, key: key, now: now, chain: newChain(founding, 0)}
	if w.acts, _, err = w.acts.with(r.Session(), []*act{founding}); err != nil {
		return nil, err
	}
	began := w.begin()
	whole := r.state
	whole.reach.serversSet, whole.reach.hostAddrsSet = w.stamp(r.reach.serversSet), w.stamp(r.reach.hostAddrsSet) // the first have none
	records := slices.DeleteFunc(whole.changes(), func(c *pb.RosterChange) bool { return c.GetRanges() != nil })
	return w.sign(Event{Kind: EventLevel, Detail: "the session is at level 2"}, append(records, began.encode())...)
}

// fullWriter is writer for what only a full admin of a level 2 session may do.
func (r *Roster) fullWriter(key identity.Key, now time.Time) (*writer, error) {
	switch {
	case r.Role(key.ID()) == RoleAdmit:
		return nil, ErrAdmitOnly
	case r.team == nil:
		return nil, ErrLevel
	}
	return r.writer(key, now)
}

// act signs an act with key, and has the writer's next entry go with it.
func (w *writer) act(key identity.Key, under *act, in *pb.RosterAct) (*act, error) {
	in.Under, in.Time = under.id[:], encodeTime(w.now)
	a, err := signAct(key, in)
	if err != nil {
		return nil, err
	}
	next, _, err := w.acts.with(w.r.Session(), []*act{a})
	if err != nil {
		return nil, err
	}
	if !slices.Contains(next.all(), a) {
		return nil, fmt.Errorf("%w: it has %d grants and revocations; `tunneld recovery-key use` clears them", ErrFull, MaxActs)
	}
	w.acts = next
	return a, nil
}

// AddAdmin gives a member a role. It returns r if the member has it.
func (r *Roster) AddAdmin(key identity.Key, id identity.ID, role Role, now time.Time) (*Roster, error) {
	w, err := r.fullWriter(key, now)
	if err != nil {
		return nil, err
	}
	m, err := r.candidate(id)
	switch had := r.Role(id); {
	case err != nil:
		return nil, err
	case had == role:
		return r, nil
	case had > role:
		return nil, fmt.Errorf("%s is a full admin, and a key's rights cannot be narrowed; remove it with `tunneld members remove`, and let it join again", m.Name)
	case w.acts.revoked(id):
		return nil, fmt.Errorf("%s was removed as an admin, and its key never signs again; have it leave and join again, and add it then", m.Name)
	case had == RoleNone && len(r.Admins()) >= MaxAdmins:
		return nil, fmt.Errorf("%w: it has %d admins; remove one first", ErrFull, MaxAdmins)
	}
	grant := &pb.RosterAct{Kind: pb.RosterAct_GRANT, Subject: id[:], AdmitOnly: role == RoleAdmit, Lane: w.acts.freeLane()}
	if _, err := w.act(key, w.chain.grant, grant); err != nil {
		return nil, err
	}
	detail := "with all rights"
	if role == RoleAdmit {
		detail = "only to admit"
	}
	return w.sign(m.event(EventAdminAdded, detail))
}

func (r *Roster) candidate(id identity.ID) (Member, error) {
	switch m, ok := r.Member(id); {
	case !ok:
		return m, ErrNoMember
	case m.Guest != nil || m.Ephemeral:
		return m, fmt.Errorf("%s is a guest or ephemeral, and an admin must be a lasting member that runs tunneld", m.Name)
	default:
		return m, nil
	}
}

// SetRecoveryKey names the next recovery key. The first is named by the founder, and
// each later one by current, its forerunner.
func (r *Roster) SetRecoveryKey(key, current identity.Key, next identity.ID, now time.Time) (*Roster, error) {
	w, err := r.fullWriter(key, now)
	if err != nil {
		return nil, err
	}
	if err := w.acts.checkRecoveryKey(current); err != nil {
		return nil, err
	}
	in := &pb.RosterAct{Kind: pb.RosterAct_RECOVERY_KEY, Subject: next[:]}
	if root := w.acts.root; root != w.acts.founding {
		in.Keeps = [][]byte{root.id[:]}
	}
	if _, err := w.act(current, w.acts.recoveryKey(), in); err != nil {
		return nil, err
	}
	return w.sign(Event{Kind: EventRecoveryKey, Detail: "key " + next.Short()})
}

// ErrNotRecoveryKey refuses a key that is not, or no longer, the session's recovery key.
var ErrNotRecoveryKey = errors.New("that is not the session's current recovery key")

func (s *acts) checkRecoveryKey(key identity.Key) error {
	if s.recoveryKey().subject != key.ID() {
		return ErrNotRecoveryKey
	}
	return nil
}
