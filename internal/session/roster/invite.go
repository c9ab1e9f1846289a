package roster

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"tunneld/identity"
	"tunneld/internal/wire/pb"
)

// An Invite is the public side of an invite: what its holder may become.
type Invite struct {
	Key       identity.ID
	Uses      int
	Expires   time.Time // to the second; zero for never
	Name      string    // if not empty, the joiner's name
	Tags      []string
	Ephemeral bool

	// These need level 2.
	User     string        // whom the joiner belongs to
	Lasts    time.Duration // the joiner's access; zero for no end
	Approve  bool          // the joiner has no access until an admin agrees
	SignIn   bool          // the joiner must sign in with the session's provider
	Trust    *Trust        // the joiner must show a token
	Replaces identity.ID   // the member whose place the joiner takes

	// The roster fills these in.
	Created time.Time
	Used    int
	Revoked bool
	servers []uint32 // see reach.serverMarks

	// These are for level 2.
	usedBefore int  // at level 1
	joined     int  // Used, with admissions that their admin did not count, up to Uses
	limit      int  // how many may stay members by it
	overused   bool // more than that may have joined
}

const askAgain = "; ask the host or another admin to run `tunneld invite` for a new one"

// Why an invite does not work.
var (
	ErrInviteUnknown = errors.New("the session does not know this invite" + askAgain)
	ErrInviteExpired = errors.New("the invite has expired" + askAgain)
	ErrInviteUsed    = errors.New("the invite is already used up" + askAgain)
	ErrInviteRevoked = errors.New("the invite was revoked" + askAgain)
)

// inviteMemory is how long after its making a dead invite is still told from
// an unknown one.
const inviteMemory = 30 * 24 * time.Hour

// ID returns the short name by which people refer to the invite. It is no secret.
func (inv Invite) ID() string { return inv.Key.Short() }

func (inv Invite) sameTerms(other Invite) bool {
	return inv.Ephemeral == other.Ephemeral && slices.Equal(inv.Tags, other.Tags) && inv.overused == other.overused && inv.Replaces == other.Replaces &&
		inv.User == other.User && inv.Lasts == other.Lasts && inv.Approve == other.Approve && inv.SignIn == other.SignIn && inv.Expires.Equal(other.Expires)
}

// shape gives a member that joined by the invite what the invite says, whatever its admin said.
func (inv *Invite) shape(m *Member) {
	m.Tags, m.Ephemeral, m.signedIn, m.Standing = inv.Tags, inv.Ephemeral, inv.SignIn, Standing{Pending: inv.Approve}
	if !inv.SignIn {
		m.Person = Person{User: inv.User}
	}
	if inv.Lasts > 0 {
		from := m.Joined
		if !inv.Expires.IsZero() && inv.Expires.Before(from) {
			from = inv.Expires
		}
		m.Standing.Until = from.Add(inv.Lasts)
	}
}

// NeedsLevel2 reports whether the invite has terms that level 1 cannot hold.
func (inv Invite) NeedsLevel2() bool { return inv.setsAccess() || inv.Replaces != identity.ID{} }

func (inv Invite) setsAccess() bool {
	return inv.User != "" || inv.Lasts != 0 || inv.Approve || inv.SignIn || inv.Trust != nil
}

// Check says why the invite admits nobody at this time, if it does not.
func (inv Invite) Check(now time.Time) error {
	switch {
	case inv.Revoked:
		return ErrInviteRevoked
	case inv.Used >= inv.Uses:
		return ErrInviteUsed
	case !inv.Expires.IsZero() && !now.Before(inv.Expires):
		return ErrInviteExpired
	}
	return nil
}

// OpenInvites returns those that admit someone at this time.
func (r *Roster) OpenInvites(now time.Time) []Invite {
	return slices.DeleteFunc(slices.Collect(r.Invites()), func(inv Invite) bool { return inv.Check(now) != nil })
}

// HonoursPass reports whether a pass that key made leads to the host: key is an
// invite's, even a spent one's, or an admin's own.
func (r *Roster) HonoursPass(key identity.ID) bool {
	return r.Role(key) == RoleFull || r.invites.has(Invite{Key: key})
}

// InviteByID finds an invite by its [Invite.ID].
func (r *Roster) InviteByID(id string) (Invite, bool) {
	id = fold(id)
	for inv := range r.Invites() {
		if inv.ID() == id {
			return inv, true
		}
	}
	return Invite{}, false
}

// AddInvite makes an invite work, and forgets those that are long dead.
func (r *Roster) AddInvite(key identity.Key, inv Invite, now time.Time) (_ *Roster, err error) {
	if inv.Replaces != (identity.ID{}) {
		if r, inv, err = r.replacingTerms(key, inv, now); err != nil {
			return nil, err
		}
	}
	if inv, err = r.cleanInvite(inv, now); err != nil {
		return nil, err
	}
	var changes []*pb.RosterChange
	crowded := r.invites.len() >= MaxInvites
	for old := range r.Invites() {
		if old.Check(now) != nil && (crowded || now.Sub(old.Created) > inviteMemory) {
			changes = append(changes, encodeForgetInvite(old.Key))
		}
	}
	if r.invites.len()-len(changes) >= MaxInvites {
		return nil, fmt.Errorf("%w: %d invites are open; revoke some, or make one with several --uses", ErrFull, MaxInvites)
	}
	event := Event{Kind: EventInvited, Name: inv.Name, Detail: inv.terms()}
	return r.commit(key, now, event, append(changes, inv.encode())...)
}

// terms is what the log keeps of an invite once the roster has forgotten it.
// Its tags are rights under a policy.
func (inv Invite) terms() string {
	terms := fmt.Sprintf("invite %s, uses: %d", inv.ID(), inv.Uses)
	if inv.Ephemeral {
		terms += ", ephemeral"
	}
	if inv.Replaces != (identity.ID{}) {
		terms += ", replaces " + inv.Replaces.Short()
	}
	if inv.User != "" {
		terms += ", user: " + inv.User
	}
	if inv.Lasts > 0 {
		terms += ", access for " + inv.Lasts.String()
	}
	if inv.Approve {
		terms += ", to be approved"
	}
	if inv.SignIn {
		terms += ", by sign-in"
	}
	if inv.Trust != nil {
		terms += fmt.Sprintf(", by a token of %s with %.200v", inv.Trust.Issuer, inv.Trust.Claims)
	}
	if len(inv.Tags) > 0 {
		terms += ", tags: " + summary(inv.Tags)
	}
	return terms
}

func (r *Roster) cleanInvite(inv Invite, now time.Time) (_ Invite, err error) {
	inv.Created, inv.Used, inv.Revoked, inv.Name = now, 0, false, fold(inv.Name)
	inv.servers = r.reach.serverMarks()
	owner, err := r.owner(inv.User)
	if inv.User = owner.User; inv.Trust != nil {
		err = cmp.Or(err, inv.Trust.check())
	}
	switch {
	case err != nil:
		return Invite{}, err
	case inv.NeedsLevel2() && r.team == nil:
		return Invite{}, ErrLevel
	case inv.Lasts != 0 && (inv.Lasts < time.Second || inv.Lasts > MaxLasts):
		return Invite{}, errors.New("access can last from a second to a hundred years")
	case inv.Uses < 1 || inv.Uses > math.MaxInt32:
		return Invite{}, fmt.Errorf("an invite needs from 1 to %d uses", math.MaxInt32)
	case inv.Check(now) != nil:
		return Invite{}, errors.New("the invite would have expired already; give it a longer --ttl")
	case r.invites.has(inv):
		return Invite{}, fmt.Errorf("invite %s exists already", inv.ID())
	case inv.Name != "" && inv.Replaces == identity.ID{}:
		if err := r.checkNewName(inv.Name); err != nil {
			return Invite{}, err
		}
	}
	if !inv.Expires.IsZero() {
		inv.Expires = inv.Expires.Add(time.Second - 1) // round up, not down
	}
	inv.Tags, err = cleanTags(inv.Tags)
	return inv, err
}

// RevokeInvite stops an invite from admitting anyone else.
func (r *Roster) RevokeInvite(key identity.Key, inviteKey identity.ID, now time.Time) (*Roster, error) {
	inv, ok := r.Invite(inviteKey)
	if !ok {
		return nil, errors.New("there is no such invite; `tunneld invite list` shows them")
	}
	if inv.Revoked {
		return r, nil
	}
	inv.Revoked = true
	return r.commit(key, now, Event{Kind: EventRevoked, Name: inv.Name, Detail: "invite " + inv.ID()}, inv.encode())
}
