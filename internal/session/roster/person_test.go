package roster

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/wire/pb"
)

var (
	sam     = Person{User: "sam@example.com", Subject: "https://id.example 1", Groups: []string{"eng"}, Expires: now.Add(time.Hour)}
	ciTrust = &Trust{"https://ci.example", "tunneld", map[string]string{"repository": "acme/app", "ref": "main"}}
)

// bring admits a joiner that has signed in, or has a token.
func (n *node) bring(invite identity.Key, p Person, token Token) (Member, error) {
	j := n.joiner(newID(), "laptop", invite)
	j.Person, j.Token = p, token
	r, m, err := n.AdmitJoiner(n.key, j, now)
	if err == nil {
		n.Roster = r
	}
	return m, err
}

func (n *node) signIn(invite identity.Key, p Person) Member {
	m, err := n.bring(invite, p, Token{})
	require.NoError(n.t, err)
	return m
}

func twoOf(t *testing.T, role Role) (founder, other *node) {
	crew := newCrew(t, "10.200.0.0/24", role)
	return crew[0], crew[1]
}

func TestAnAdmitOnlyAdminCannotChangeAStandingOrAnOwner(t *testing.T) {
	founder, door := twoOf(t, RoleAdmit)
	invite := founder.invite(Invite{User: "kim@example.com", Lasts: time.Hour, Approve: true})
	door.follow(founder)
	m := door.signIn(invite, sam) // which the invite did not ask for
	assert.Equal(t, Person{User: "kim@example.com"}, m.Person)
	assert.Equal(t, Standing{Until: now.Add(time.Hour), Pending: true}, m.Standing)
	founder.follow(door)

	_, err := door.SetStanding(door.key, m.ID, Standing{}, now)
	require.Error(t, err)
	_, err = door.SetPerson(door.key, m.ID, Person{User: sam.User}, now)
	require.ErrorContains(t, err, "did not join by signing in")
	_, err = door.RemoveUser(door.key, m.Person.User, now)
	require.Error(t, err)
	late := Stamp{clockEpoch(now.Add(time.Hour)), 1}
	for _, change := range []*pb.RosterChange{
		Member{ID: m.ID, standingSet: late}.encodeEdit(), bar{key: sam.User, user: sam.User, set: late}.encode(), SSO{Issuer: "x", set: late}.encode(),
	} {
		assert.ErrorIs(t, founder.copy().receive(door.entry(change)), ErrAdmitOnly)
	}
	door.forge(Member{ID: m.ID, Person: Person{User: sam.User, Groups: sam.Groups}, personSet: late}.encodeEdit())
	founder.follow(door)
	after, _ := founder.Member(m.ID)
	assert.Equal(t, m.Person, after.Person)
}

func TestAnAdmitOnlyAdminRenewsASignInButNotAnEndDate(t *testing.T) {
	founder, door := twoOf(t, RoleAdmit)
	invite := founder.invite(Invite{SignIn: true})
	door.follow(founder)
	_, err := door.bring(invite, Person{}, Token{})
	require.ErrorIs(t, err, ErrSignInNeeded)
	m := door.signIn(invite, sam)
	founder.follow(door)
	founder.do(founder.SetStanding(founder.key, m.ID, Standing{Until: now.Add(3 * time.Hour)}, now))
	door.follow(founder)

	renewed := sam
	renewed.Expires = now.Add(9 * time.Hour)
	door.do(door.SetPerson(door.key, m.ID, renewed, now))
	renewed.Subject += "0"
	_, err = door.SetPerson(door.key, m.ID, renewed, now)
	require.ErrorContains(t, err, "another person")
	founder.follow(door)
	founder.reopen()
	assert.True(t, founder.Active(m.ID, now.Add(2*time.Hour)))
	assert.False(t, founder.Active(m.ID, now.Add(3*time.Hour)))
}

func TestABarBeatsAJoinThatItHadNotSeen(t *testing.T) {
	for _, role := range []Role{RoleFull, RoleAdmit} {
		founder, other := twoOf(t, role)
		open, own := founder.invite(Invite{SignIn: true, Uses: 9}), founder.invite(Invite{User: sam.User})
		first := founder.signIn(open, sam)
		other.follow(founder)
		founder.do(founder.RemoveUser(founder.key, "Sam@Example.com", now))
		renamed := sam
		renamed.User = "samuel@example.com"
		late := []Member{first, other.signIn(open, sam), other.signIn(open, renamed), other.admitWith("desk", own)}

		founder.follow(other)
		other.follow(founder)
		for _, m := range late {
			assert.False(t, founder.Active(m.ID, now) || other.Active(m.ID, now), m.Name)
		}
		_, err := other.bring(open, renamed, Token{})
		require.ErrorIs(t, err, ErrBarred)
		founder.do(founder.Upkeep(founder.key, now))
		assert.Empty(t, slices.Collect(founder.People()))
		assert.Equal(t, []string{sam.User}, founder.BarredUsers())

		founder.do(founder.AllowUser(founder.key, sam.User, now))
		other.follow(founder)
		assert.True(t, other.signIn(open, renamed).ID != first.ID && !other.Has(first.ID))
	}
}

func TestATokenAdmitsOnce(t *testing.T) {
	retain(t, retention{entries: 4, members: 1, removals: 1, invites: 1})
	founder, door := twoOf(t, RoleAdmit)
	invite, token := founder.invite(Invite{Trust: ciTrust, Uses: 99, Ephemeral: true}), Token{[32]byte{1}, now.Add(time.Hour)}
	door.follow(founder)
	_, err := door.bring(invite, Person{}, Token{})
	require.ErrorIs(t, err, ErrSignInNeeded)
	m, err := door.bring(invite, Person{}, token)
	require.NoError(t, err)
	door.remove(m.ID)
	for i := range byte(10) { // past a checkpoint
		_, err := door.bring(invite, Person{}, Token{[32]byte{2, i}, token.Expires})
		require.NoError(t, err)
	}
	require.NotNil(t, door.chain().checkpoint)
	founder.follow(door)
	refused := func(n *node) {
		n.reopen()
		_, err = n.bring(invite, Person{}, token)
		assert.ErrorIs(t, err, ErrTokenSpent)
	}
	refused(door)
	refused(founder)
	founder.revoke(door)
	refused(founder)
}

func TestARenewalBeatsALapseThatHadNotSeenIt(t *testing.T) {
	founder, other := twoOf(t, RoleFull)
	renewed, left := founder.admitWith("a", founder.invite(Invite{Lasts: time.Hour})), founder.admitWith("b", founder.invite(Invite{Lasts: time.Hour}))
	other.follow(founder)
	founder.do(founder.SetStanding(founder.key, renewed.ID, Standing{}, now.Add(time.Minute)))
	other.do(other.Upkeep(other.key, now.Add(2*time.Hour)))
	founder.follow(other)
	assert.True(t, founder.Active(renewed.ID, now.Add(3*time.Hour)))
	assert.False(t, founder.Active(left.ID, now), "a signed lapse holds on a slow clock")
}

func TestLimitsOfAPerson(t *testing.T) {
	founder, _ := twoOf(t, RoleNone)
	invite := founder.invite(Invite{SignIn: true, Uses: 9})
	most := Person{User: strings.Repeat("u", MaxUser), Subject: strings.Repeat("s", maxClaim)}
	for i := range MaxGroups {
		most.Groups = append(most.Groups, fmt.Sprint(i))
	}
	founder.signIn(invite, most)
	for _, p := range []Person{
		{User: most.User + "u", Subject: "s"}, {Subject: most.Subject + "s"}, {Subject: "s", Groups: append(most.Groups, "more")},
		{Subject: "s", Groups: []string{"\x1b[2J"}}, {User: "two words", Subject: "s"},
	} {
		_, err := founder.bring(invite, p, Token{})
		assert.Error(t, err)
	}
}

// peopleRecords has one of each record about people, as seeds for fuzzing.
func peopleRecords(member identity.ID) []*pb.RosterChange {
	stamp := Stamp{8, 9}
	return []*pb.RosterChange{
		Member{ID: member, Person: sam, personSet: stamp}.encodeEdit(),
		Member{ID: member, Standing: Standing{now, true, true}, standingSet: stamp}.encodeEdit(),
		Invite{Key: identity.ID{7}, Uses: 1, User: sam.User, Lasts: time.Hour, Approve: true, SignIn: true, Trust: ciTrust}.encode(),
		bar{sam.Subject, sam.User, false, stamp}.encode(),
		SSO{Issuer: "https://id.example", ClientID: "id", Allow: []string{"*@example.com"}, Lasts: time.Hour, Secret: []byte{1}, set: stamp}.encode(),
		Token{[32]byte{1}, now}.encode(),
	}
}
