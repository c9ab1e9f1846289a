package roster

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"
	"unicode"

	"tunneld/identity"
	"tunneld/internal/wire/pb"
)

// Limits of a Person.
const (
	MaxUser   = 254 // bytes, as of a mail address
	MaxGroups = 256
	maxClaim  = 1024 // bytes of any other text that comes from a provider
)

// A Person is whom a member belongs to. Only User is set for one that has not signed in.
type Person struct {
	User    string // an address in lower case, which is only a label
	Subject string // the provider's issuer, a space, and its name for the person
	Groups  []string
	Expires time.Time // of the sign-in
	Ended   bool      // an admin has signed the end of the sign-in
}

// Equal reports whether all fields are.
func (p Person) Equal(other Person) bool {
	return p.User == other.User && p.Subject == other.Subject && slices.Equal(p.Groups, other.Groups) &&
		p.Expires.Equal(other.Expires) && p.Ended == other.Ended
}

// ErrBarred refuses a machine of a person who was removed.
var ErrBarred = errors.New("that person was removed from the session; an admin can run `tunneld users allow` to let them back in")

// CleanUser returns a user as the roster stores it.
func CleanUser(text string) (string, error) {
	user := fold(text)
	if user == "" || len(user) > MaxUser || printable(user) != user || strings.ContainsFunc(user, unicode.IsSpace) {
		return "", fmt.Errorf("%.80q cannot name a user; give an address such as name@example.com", text)
	}
	return user, nil
}

func (p Person) clean() (_ Person, err error) {
	if p.User != "" {
		p.User, err = CleanUser(p.User)
	}
	p.Groups = slices.Compact(slices.Sorted(slices.Values(p.Groups)))
	p.Expires = decodeTime(encodeTime(p.Expires))
	if len(p.Groups) > MaxGroups {
		return p, fmt.Errorf("the provider names more than %d groups; have it send only those that the policy uses", MaxGroups)
	}
	return p, cmp.Or(err, checkClaims(p.Subject), checkClaims(p.Groups...))
}

func checkClaims(texts ...string) error {
	for _, text := range texts {
		if len(text) > maxClaim || printable(text) != text {
			return fmt.Errorf("%.80q is longer than %d bytes, or cannot be printed", text, maxClaim)
		}
	}
	return nil
}

// owner returns the person for a new invite or guest of user, which may be empty.
func (r *Roster) owner(user string) (Person, error) {
	switch p, err := (Person{User: user}).clean(); {
	case user != "" && r.team == nil:
		return p, ErrLevel
	case r.Barred(p):
		return p, ErrBarred
	default:
		return p, err
	}
}

// People yields the members that have a user, by user and then by address.
func (r *Roster) People() iter.Seq[Member] { return r.owned.all() }

// MachinesOf returns a user's members, by rising address.
func (r *Roster) MachinesOf(user string) (machines []Member) {
	for m := range r.owned.from(Member{Person: Person{User: user}}) {
		if m.Person.User != user {
			break
		}
		machines = append(machines, m)
	}
	return machines
}

// SetPerson records what the provider now says of a member that signed in. It returns r
// if that is not new.
func (r *Roster) SetPerson(key identity.Key, id identity.ID, p Person, now time.Time) (*Roster, error) {
	m, ok := r.Member(id)
	p, err := p.clean()
	switch {
	case !ok:
		return nil, ErrNoMember
	case err != nil:
		return nil, err
	case !m.signedIn:
		return nil, fmt.Errorf("%s did not join by signing in", m.Name)
	case p.Subject != m.Person.Subject:
		return nil, fmt.Errorf("%s belongs to another person; sign in as them, or leave and join again", m.Name)
	case r.Barred(p):
		return nil, ErrBarred
	case p.Equal(m.Person):
		return r, nil
	}
	event := m.event(EventSignedIn, p.describe())
	if p.Ended {
		event = m.event(EventLapsed, "the sign-in of "+p.label()+" no longer holds")
	}
	m.Person, m.personSet = p, fresh
	return r.commit(key, now, event, m.encode())
}

func (p Person) label() string { return cmp.Or(p.User, p.Subject) }

func (p Person) describe() string {
	return fmt.Sprintf("as %s until %s, groups: %s", p.label(), p.Expires.Format(time.RFC3339), summary(p.Groups))
}

// A bar keeps a person out, or has been lifted.
type bar struct {
	key    string // a User or a Subject
	user   string // by which it is lifted
	lifted bool
	set    Stamp
}

func (t *team) bar(key string) (newest bar) {
	for _, c := range t.chains {
		if b, ok := c.bars.find(bar{key: key}); ok && b.set.compare(newest.set) > 0 {
			newest = b
		}
	}
	return newest
}

func (t *team) barred(p Person) bool {
	return slices.ContainsFunc([]string{p.User, p.Subject}, func(key string) bool {
		if key == "" {
			return false
		}
		b := t.bar(key)
		return b.key != "" && !b.lifted
	})
}

// barsInForce returns them by user.
func (r *Roster) barsInForce() (bars []bar) {
	if r.team == nil {
		return nil
	}
	for _, c := range r.team.chains {
		for b := range c.bars.all() {
			if !b.lifted && b == r.team.bar(b.key) {
				bars = append(bars, b)
			}
		}
	}
	slices.SortFunc(bars, func(a, b bar) int { return cmp.Or(cmp.Compare(a.user, b.user), cmp.Compare(a.key, b.key)) })
	return slices.Compact(bars)
}

// Barred reports whether a person is kept out, by address or by subject.
func (r *Roster) Barred(p Person) bool { return r.team != nil && r.team.barred(p) }

// BarredUsers returns those who are kept out, sorted.
func (r *Roster) BarredUsers() (users []string) {
	for _, b := range r.barsInForce() {
		users = append(users, b.user)
	}
	return slices.Compact(users)
}

// RemoveUser keeps a person out, removes their machines and revokes their invites.
func (r *Roster) RemoveUser(key identity.Key, user string, now time.Time) (*Roster, error) {
	user, err := CleanUser(user)
	if err != nil {
		return nil, err
	}
	w, err := r.fullWriter(key, now)
	if err != nil {
		return nil, err
	}
	machines, keys := r.MachinesOf(user), []string{user}
	for _, m := range machines {
		if m.Person.Subject != "" && !slices.Contains(keys, m.Person.Subject) {
			keys = append(keys, m.Person.Subject)
		}
	}
	var changes []*pb.RosterChange
	for _, k := range keys {
		changes = append(changes, bar{key: k, user: user, set: w.stamp(r.team.bar(k).set)}.encode())
	}
	for _, inv := range r.OpenInvites(now) {
		if inv.Revoked = inv.User == user; inv.Revoked {
			changes = append(changes, w.use(inv).encode())
		}
	}
	if r, err = w.sign(Event{Kind: EventUserRemoved, Detail: user}, changes...); err != nil {
		return nil, err
	}
	for _, m := range machines {
		if r, err = r.Remove(key, m.ID, ReasonRemoved, now); err != nil {
			return nil, err
		}
	}
	return r, nil
}

// AllowUser lets a removed person join again. It returns r if they are not kept out.
func (r *Roster) AllowUser(key identity.Key, user string, now time.Time) (*Roster, error) {
	w, err := r.fullWriter(key, now)
	if err != nil {
		return nil, err
	}
	var changes []*pb.RosterChange
	for _, b := range r.barsInForce() {
		if b.user == fold(user) {
			b.lifted, b.set = true, w.stamp(b.set)
			changes = append(changes, b.encode())
		}
	}
	if len(changes) == 0 {
		return r, nil
	}
	return w.sign(Event{Kind: EventUserAllowed, Detail: fold(user)}, changes...)
}

// removeBarred removes the machines that another admin let in before it heard of a bar.
// They have no access as it is. Admins are left to a person to remove.
func (r *Roster) removeBarred(key identity.Key, now time.Time) (_ *Roster, err error) {
	for _, m := range slices.Collect(r.barred.all()) {
		if r.Role(m.ID) == RoleNone {
			if r, err = r.Remove(key, m.ID, ReasonRemoved, now); err != nil {
				return nil, err
			}
		}
	}
	return r, nil
}

func (p Person) encode() *pb.RosterPerson {
	if p.Equal(Person{}) {
		return nil
	}
	return &pb.RosterPerson{User: p.User, Subject: p.Subject, Groups: p.Groups, Expires: encodeTime(p.Expires), Ended: p.Ended}
}

func (d *decoder) person(in *pb.RosterPerson) Person {
	p, err := Person{in.GetUser(), in.GetSubject(), in.GetGroups(), decodeTime(in.GetExpires()), in.GetEnded()}.clean()
	d.check(err)
	return p
}

func (b bar) encode() *pb.RosterChange {
	return &pb.RosterChange{Kind: &pb.RosterChange_Bar{Bar: &pb.RosterBar{Key: b.key, User: b.user, Lifted: b.lifted, Set: b.set.encode()}}}
}

func (d *decoder) bar(in *pb.RosterBar) bar {
	d.check(checkClaims(in.GetKey(), in.GetUser()))
	return bar{in.GetKey(), in.GetUser(), in.GetLifted(), decodeStamp(in.GetSet())}
}
