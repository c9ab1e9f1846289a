package roster

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"tunneld/identity"
	"tunneld/internal/pb"
)

// A Member is a machine of the session.
type Member struct {
	ID         identity.ID
	Name       string // a DNS label in lower case
	IPv4, IPv6 netip.Addr
	Joined     time.Time
	Tags       []string // sorted
	Ephemeral  bool     // to be removed after a time offline
	Offered    Routes   // by the member
	Approved   Routes   // by the host
	Guest      *Guest   // nil for a member that runs tunneld

	offset                                    uint32
	nameSet, tagsSet, offeredSet, approvedSet Stamp
}

// A Guest is a stock WireGuard app, which talks only to its gateway.
type Guest struct {
	Key     [32]byte // its WireGuard public key
	Gateway identity.ID
}

// A Reason says why a member was removed.
type Reason uint32

// The reasons.
const (
	ReasonRemoved Reason = iota // by the host
	ReasonLeft
	ReasonTimeout // an ephemeral member stayed offline
)

func (r Reason) String() string {
	switch r {
	case ReasonLeft:
		return "left"
	case ReasonTimeout:
		return "was ephemeral and stayed offline"
	default:
		return "removed by the host"
	}
}

// A Removal is what stays of a member, for ever.
type Removal struct {
	ID     identity.ID
	Name   string
	Reason Reason
	Time   time.Time
}

// Errors about members.
var (
	ErrNoMember = errors.New("there is no such member; `tunneld members` lists them")
	ErrRemoved  = errors.New("this machine was removed from the session; run `tunneld leave`, then join with a new invite")
)

// Admit spends one use of an invite on joiner, who has proved that it holds the
// invite and would like to be called name. The Member has the name it got. A
// joiner that is already a member gets r back, whatever became of its invite.
func (r *Roster) Admit(key identity.Key, joiner identity.ID, name string, inviteKey identity.ID, now time.Time) (*Roster, Member, error) {
	if m, ok := r.Member(joiner); ok {
		return r, m, nil
	}
	if r.Removed(joiner) {
		return nil, Member{}, ErrRemoved
	}
	inv, ok := r.Invite(inviteKey)
	if !ok {
		return nil, Member{}, ErrInviteUnknown
	}
	if err := inv.Check(now); err != nil {
		return nil, Member{}, err
	}
	inv.Used++
	m := Member{ID: joiner, Name: r.joinerName(joiner, name, inv, now), Tags: inv.Tags, Ephemeral: inv.Ephemeral}
	return r.add(key, m, now, "with invite "+inv.ID(), inv.encode())
}

// joinerName lets a joiner have a name that means something here only if the
// host wrote it into the invite.
func (r *Roster) joinerName(joiner identity.ID, wish string, inv Invite, now time.Time) string {
	if inv.Name != "" && !r.nameInUse(inv.Name) {
		return inv.Name
	}
	promised := map[string]bool{}
	for other := range r.Invites() {
		if other.Name != "" && other.Check(now) == nil {
			promised[other.Name] = true
		}
	}
	return nameFor(joiner, cmp.Or(inv.Name, toLabel(wish)), func(name string) bool { return promised[name] || r.nameKnown(name) })
}

// AddGuest admits a guest. Its ID is a hash of its key, so nobody can sign as it.
func (r *Roster) AddGuest(key identity.Key, name string, guest Guest, now time.Time) (*Roster, Member, error) {
	m := Member{ID: sha256.Sum256(append([]byte("tunneld guest"), guest.Key[:]...)), Name: fold(name), Guest: &guest}
	if r.members.has(m) || r.Removed(m.ID) {
		return nil, Member{}, errors.New("that WireGuard key has been used in this session before; make a new one")
	}
	gateway, ok := r.Member(guest.Gateway)
	if !ok || gateway.Guest != nil {
		return nil, Member{}, errors.New("a guest's gateway must be a member that runs tunneld; `tunneld members` lists them")
	}
	if err := r.checkNewName(m.Name); err != nil {
		return nil, Member{}, err
	}
	return r.add(key, m, now, "as a guest of "+gateway.Name)
}

func (r *Roster) add(key identity.Key, m Member, now time.Time, how string, also ...*pb.RosterChange) (*Roster, Member, error) {
	if r.Len() >= MaxMembers {
		return nil, Member{}, fmt.Errorf("%w: it has %d members; the host can remove some", ErrFull, MaxMembers)
	}
	offset, err := r.freeAddress()
	if err != nil {
		return nil, Member{}, err
	}
	m.offset, m.Joined = offset, now
	next, err := r.commit(key, now, m.event(EventAdmitted, how), append(also, m.encode(), encodeLastAddress(offset))...)
	if err != nil {
		return nil, Member{}, err
	}
	m, _ = next.Member(m.ID)
	return next, m, nil
}

// Remove removes a member for good, and the guests whose gateway it is.
// Removing it again changes nothing.
func (r *Roster) Remove(key identity.Key, id identity.ID, reason Reason, now time.Time) (*Roster, error) {
	m, ok := r.Member(id)
	switch {
	case r.Removed(id):
		return r, nil
	case !ok:
		return nil, ErrNoMember
	case id == r.host:
		return nil, errors.New("the host cannot be removed from its own session; `tunneld backup` and `restore` move it to another machine")
	}
	changes := []*pb.RosterChange{Removal{id, m.Name, reason, now}.encode()}
	var guests []string
	for other := range r.Members() {
		if other.Guest != nil && other.Guest.Gateway == id {
			changes = append(changes, Removal{other.ID, other.Name, ReasonRemoved, now}.encode())
			guests = append(guests, other.Name)
		}
	}
	detail := reason.String()
	if len(guests) > 0 {
		detail += ", with its guests " + summary(guests)
	}
	return r.commit(key, now, m.event(EventRemoved, detail), changes...)
}

// Rename gives a member any name that no other member has. The policy goes on
// meaning the members that it meant.
func (r *Roster) Rename(key identity.Key, id identity.ID, name string, now time.Time) (*Roster, error) {
	m, ok := r.Member(id)
	if !ok {
		return nil, ErrNoMember
	}
	old := m.Name
	m.Name, m.nameSet = fold(name), r.nextStamp()
	if m.Name == old {
		return r, nil
	}
	if err := r.checkNewName(m.Name); err != nil {
		return nil, err
	}
	return r.commit(key, now, m.event(EventRenamed, "was "+old), m.encode())
}

// SetTags replaces a member's tags.
func (r *Roster) SetTags(key identity.Key, id identity.ID, tags []string, now time.Time) (*Roster, error) {
	m, ok := r.Member(id)
	if !ok {
		return nil, ErrNoMember
	}
	tags, err := cleanTags(tags)
	if err != nil {
		return nil, err
	}
	if slices.Equal(tags, m.Tags) {
		return r, nil
	}
	m.Tags, m.tagsSet = tags, r.nextStamp()
	return r.commit(key, now, m.event(EventTagged, summary(tags)), m.encode())
}

// summary lists items for an event, in bounded space.
func summary(items []string) string {
	const shown = 8
	if len(items) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:shown], ", "), len(items)-shown)
	}
	return cmp.Or(strings.Join(items, ", "), "none")
}
