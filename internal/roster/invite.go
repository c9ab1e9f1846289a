package roster

import (
	"errors"
	"fmt"
	"math"
	"time"

	"tunneld/identity"
	"tunneld/internal/pb"
)

// An Invite is the public side of an invite: what its holder may become.
type Invite struct {
	Key       identity.ID
	Uses      int
	Expires   time.Time // to the second; zero for never
	Name      string    // if not empty, the joiner's name
	Tags      []string
	Ephemeral bool

	// The roster fills these in.
	Created time.Time
	Used    int
	Revoked bool
}

const askAgain = "; ask the host to run `tunneld invite` for a new one"

// Why an invite does not work.
var (
	ErrInviteUnknown = errors.New("the host does not know this invite" + askAgain)
	ErrInviteExpired = errors.New("the invite has expired" + askAgain)
	ErrInviteUsed    = errors.New("the invite is already used up" + askAgain)
	ErrInviteRevoked = errors.New("the invite was revoked" + askAgain)
)

// inviteMemory is how long after its making a dead invite is still told from
// an unknown one.
const inviteMemory = 30 * 24 * time.Hour

// ID returns the short name by which people refer to the invite. It is no secret.
func (inv Invite) ID() string { return inv.Key.Short() }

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
func (r *Roster) AddInvite(key identity.Key, inv Invite, now time.Time) (*Roster, error) {
	inv, err := r.cleanInvite(inv, now)
	if err != nil {
		return nil, err
	}
	var changes []*pb.RosterChange
	crowded := r.invites.len() >= MaxInvites
	for old := range r.Invites() {
		if old.Check(now) != nil && (crowded || now.Sub(old.Created) > inviteMemory) {
			forgotten := old.Key
			changes = append(changes, &pb.RosterChange{Kind: &pb.RosterChange_ForgetInvite{ForgetInvite: forgotten[:]}})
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
	if len(inv.Tags) > 0 {
		terms += ", tags: " + summary(inv.Tags)
	}
	return terms
}

func (r *Roster) cleanInvite(inv Invite, now time.Time) (_ Invite, err error) {
	inv.Created, inv.Used, inv.Revoked, inv.Name = now, 0, false, fold(inv.Name)
	switch {
	case inv.Uses < 1 || inv.Uses > math.MaxInt32:
		return Invite{}, fmt.Errorf("an invite needs from 1 to %d uses", math.MaxInt32)
	case inv.Check(now) != nil:
		return Invite{}, errors.New("the invite would have expired already; give it a longer --ttl")
	case r.invites.has(inv):
		return Invite{}, fmt.Errorf("invite %s exists already", inv.ID())
	case inv.Name != "":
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
