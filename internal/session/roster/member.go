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
	"tunneld/internal/wire/pb"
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
	Approved   Routes   // by an admin
	Guest      *Guest   // nil for a member that runs tunneld
	Software   Software // as it last told an admin
	Person     Person
	Standing   Standing
	Relay      *Relay // nil unless an admin has made it one

	offset      uint32
	joining     *joining      // at level 2, for one that came by an invite
	forerunners []identity.ID // whose place it has taken, the latest first

	nameSet, tagsSet, offeredSet, approvedSet, softwareSet, addressSet, personSet, standingSet, forerunnersSet, relaySet Stamp

	signedIn, isBarred bool // these come of the merge
}

// Software is what a member runs. It is zero for the first release, which does not say.
type Software struct {
	Level           Level
	Version, System string
}

type joining struct {
	invite   identity.ID
	use      int
	voucher  []byte
	position uint64
}

// A Joiner has proved to an admin that it holds an invite.
type Joiner struct {
	ID       identity.ID
	Name     string // that it would like
	Invite   identity.ID
	Software Software
	// Voucher is the invite's signature over [VoucherText], with this Position.
	Voucher  []byte
	Position uint64
	// The admin has verified these, if the invite asks for a sign-in or has a trust.
	Person Person
	Token  Token
	// Device makes it a guest of the admin, with this WireGuard key. Its ID is then [GuestID].
	Device *[32]byte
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
	ReasonRemoved Reason = iota // by an admin
	ReasonLeft
	ReasonTimeout // an ephemeral member stayed offline
	ReasonSurplus // admins that were apart admitted more than an invite or the range allows
	ReasonReplaced
)

func (r Reason) String() string {
	switch r {
	case ReasonLeft:
		return "left"
	case ReasonTimeout:
		return "was ephemeral and stayed offline"
	case ReasonSurplus:
		return "joined when there was no room left, or no use of its invite"
	case ReasonReplaced:
		return "was replaced by another machine"
	default:
		return "removed by the host"
	}
}

// A Removal is what stays of a member.
type Removal struct {
	ID     identity.ID
	Name   string
	Reason Reason
	Time   time.Time
	// Ephemeral says that the member was, or was a device, which frees its name.
	Ephemeral bool
}

func (m Member) removal(reason Reason, now time.Time) Removal {
	return Removal{m.ID, m.Name, reason, now, m.Ephemeral || m.IsDevice()}
}

// Errors about members.
var (
	ErrNoMember = errors.New("there is no such member; `tunneld members` lists them")
	ErrRemoved  = errors.New("this machine was removed from the session; run `tunneld leave`, then join with a new invite")
)

// Admit is AdmitJoiner, for a joiner of which no more is known.
func (r *Roster) Admit(key identity.Key, joiner identity.ID, name string, inviteKey identity.ID, now time.Time) (*Roster, Member, error) {
	return r.AdmitJoiner(key, Joiner{ID: joiner, Name: name, Invite: inviteKey}, now)
}

// AdmitJoiner spends one use of an invite. The Member has the name that the joiner got.
// One that is already a member gets r back, whatever became of its invite.
func (r *Roster) AdmitJoiner(key identity.Key, j Joiner, now time.Time) (*Roster, Member, error) {
	joiner := j.ID
	if m, ok := r.Member(joiner); ok {
		return r, m, nil
	}
	if r.Removed(joiner) {
		return nil, Member{}, ErrRemoved
	}
	inv, ok := r.Invite(j.Invite)
	if !ok {
		return nil, Member{}, ErrInviteUnknown
	}
	if err := inv.Check(now); err != nil {
		return nil, Member{}, err
	}
	person, spent, err := r.credentials(inv, j)
	if err != nil {
		return nil, Member{}, err
	}
	inv.Used++
	m := Member{ID: joiner, Name: r.joinerName(joiner, j.Name, inv, now), Software: j.Software.clean(), Person: person}
	switch {
	case r.team == nil:
		m.Tags, m.Ephemeral = inv.Tags, inv.Ephemeral
	case r.Role(key.ID()) == RoleAdmit:
		m.joining = &joining{inv.Key, inv.Used, j.Voucher, j.Position}
	default:
		m.joining = &joining{invite: inv.Key, use: inv.Used}
	}
	if j.Device != nil {
		return r.addDevice(key, m, *j.Device, inv, now)
	}
	if inv.Replaces != (identity.ID{}) {
		return r.addHeir(key, m, inv, now)
	}
	how := "with invite " + inv.ID()
	if inv.SignIn {
		how += ", " + person.describe()
	}
	return r.add(key, m, now, how, append(spent, inv.encode())...)
}

// joinerName lets a joiner have a name that means something here only if the
// host wrote it into the invite.
func (r *Roster) joinerName(joiner identity.ID, wish string, inv Invite, now time.Time) string {
	if inv.Name != "" && r.checkNewName(inv.Name) == nil {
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

// GuestID is a hash of a guest's WireGuard key, so nobody can sign as it.
func GuestID(key [32]byte) identity.ID {
	return sha256.Sum256(append([]byte("tunneld guest"), key[:]...))
}

// AddGuest admits a guest.
func (r *Roster) AddGuest(key identity.Key, name string, guest Guest, now time.Time) (*Roster, Member, error) {
	return r.AddGuestOf(key, name, guest, "", now)
}

// AddGuestOf is AddGuest for one that belongs to a user, unless that is empty.
func (r *Roster) AddGuestOf(key identity.Key, name string, guest Guest, user string, now time.Time) (*Roster, Member, error) {
	person, err := r.owner(user)
	if err != nil {
		return nil, Member{}, err
	}
	m := Member{ID: GuestID(guest.Key), Name: fold(name), Guest: &guest, Person: person}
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
		return nil, Member{}, fmt.Errorf("%w: it has %d members; an admin can remove some", ErrFull, MaxMembers)
	}
	offset, err := r.freeAddressOf(key.ID())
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
	case r.Role(key.ID()) == RoleAdmit && !m.removableBy(key.ID()):
		return nil, ErrAdmitOnly
	case r.team == nil && id == r.host:
		return nil, errors.New("the host cannot be removed from its own session; `tunneld backup` and `restore` move it to another machine")
	case r.Role(id) != RoleNone:
		var err error
		if r, err = r.RemoveAdmin(key, id, time.Time{}, now); err != nil {
			return nil, err
		}
	}
	r, err := r.settleHeir(key, id, now) // or its forerunner would be back
	if err != nil {
		return nil, err
	}
	changes := []*pb.RosterChange{m.removal(reason, now).encode()}
	if reason != ReasonLeft && r.Role(key.ID()) == RoleFull {
		changes = append(changes, r.revokeReplacements(id, now)...)
	}
	var guests []string
	for _, guest := range r.Guests(id) {
		if r.Role(key.ID()) == RoleFull { // the merge drops them in any case
			changes = append(changes, guest.removal(ReasonRemoved, now).encode())
		}
		guests = append(guests, guest.Name)
	}
	detail := reason.String()
	if reason == ReasonRemoved && r.team != nil {
		detail = "removed by an admin"
	}
	if len(guests) > 0 {
		detail += ", with its guests " + summary(guests)
	}
	return r.commit(key, now, m.event(EventRemoved, detail), changes...)
}

// Rename gives a member any name that no other member or record has. The policy and records go on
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
	return r.commit(key, now, m.event(EventRenamed, "was "+old), append(r.retarget(old, m.Name), m.encode())...)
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

// SetSoftware records what a member runs. It returns r if that is not new.
func (r *Roster) SetSoftware(key identity.Key, id identity.ID, software Software, now time.Time) (*Roster, error) {
	m, ok := r.Member(id)
	if software = software.clean(); !ok {
		return nil, ErrNoMember
	} else if m.Software == software {
		return r, nil
	}
	m.Software, m.softwareSet = software, r.nextStamp()
	return r.commit(key, now, m.event(EventSoftware, software.Version+" on "+software.System), m.encode())
}

// clean bounds what a member says of itself, and makes it safe to show.
func (s Software) clean() Software {
	return Software{s.Level, fmt.Sprintf("%.40s", printable(s.Version)), fmt.Sprintf("%.40s", printable(s.System))}
}

// summary lists items for an event, in bounded space.
func summary(items []string) string {
	const shown = 8
	if len(items) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:shown], ", "), len(items)-shown)
	}
	return cmp.Or(strings.Join(items, ", "), "none")
}
