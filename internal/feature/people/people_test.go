package people

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/feature/doctor"
	"tunneld/internal/session/roster"
	"tunneld/internal/testing/rig"
)

const day = 24 * time.Hour

// admit returns the roster once a machine has joined on these terms.
func admit(t testing.TB, s *rig.Session, inv roster.Invite, p roster.Person) (*roster.Roster, roster.Member) {
	var m roster.Member
	inv.Key, inv.Uses = identity.NewKey().ID(), 1
	s.Must(func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
		r, err := r.Raise(key, time.Now())
		require.NoError(t, err)
		r, err = r.AddInvite(key, inv, time.Now())
		require.NoError(t, err)
		r, m, err = r.AdmitJoiner(key, roster.Joiner{ID: identity.NewKey().ID(), Name: "laptop", Invite: inv.Key, Person: p}, time.Now())
		return r, err
	})
	return s.Host.Roster.Current(), m
}

func said(r *roster.Roster, id identity.ID, after time.Duration) string {
	return strings.Join(doctor.Notices(findings(r, id, time.Now().Add(after))), "\n")
}

func TestAMemberIsWarnedBeforeItsAccessEnds(t *testing.T) {
	s := rig.New(t)
	r, m := admit(t, s, roster.Invite{Lasts: 30 * day}, roster.Person{})
	assert.Empty(t, said(r, m.ID, 22*day))
	assert.Regexp(t, "access ends on.*members expire laptop 7d` to be run on host", said(r, m.ID, 24*day))
	assert.Contains(t, said(r, m.ID, 30*day), "access ended on")
	assert.Empty(t, said(r, s.Host.ID, 30*day))
}

func TestAShortSignInIsWarnedOfOnlyNearItsEnd(t *testing.T) {
	s := rig.New(t)
	admit(t, s, roster.Invite{}, roster.Person{})
	s.Must(func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
		return r.SetSSO(key, roster.SSO{Issuer: "https://id.example", Lasts: 8 * time.Hour}, time.Now())
	})
	r, m := admit(t, s, roster.Invite{SignIn: true}, roster.Person{User: "sam@example.com", Subject: "id sam", Expires: time.Now().Add(8 * time.Hour)})
	assert.Empty(t, said(r, m.ID, 5*time.Hour))
	assert.Regexp(t, "sam@example.com ends on.*run `tunneld login`", said(r, m.ID, 7*time.Hour))
	assert.Regexp(t, "has ended.*run `tunneld login`", said(r, m.ID, 8*time.Hour))
}

func TestANoticeNamesOnlySomeWhoWait(t *testing.T) {
	s := rig.New(t)
	for range maxNamed + 2 {
		admit(t, s, roster.Invite{Approve: true, User: "sam@example.com"}, roster.Person{})
	}
	assert.Regexp(t, `approval: laptop \(ID \w+, sam@example.com\), .* and 2 more`, said(s.Host.Roster.Current(), s.Host.ID, 0))
}

func FuzzWhoIs(f *testing.F) {
	r, m := admit(f, rig.New(f), roster.Invite{SignIn: true}, roster.Person{User: "sam@example.com", Subject: "id sam", Groups: []string{"eng"}})
	for _, form := range []string{"%[1]s", " %[1]s:80\n", "::ffff:%[1]s", "[::ffff:%[1]s]:80", "%[2]s", "[%[2]s]", "[%[2]s]:80"} {
		address := fmt.Sprintf(form, m.IPv4, m.IPv6)
		who, err := WhoIs(r, address)
		require.NoError(f, err, address)
		assert.Equal(f, []string{"laptop", "sam@example.com", "eng"}, append([]string{who.Name, who.User}, who.Groups...))
		f.Add(address)
	}
	for _, address := range []string{"", "laptop", m.ID.String(), m.IPv4.Next().String(), m.IPv4.String() + ", 192.0.2.1"} {
		_, err := WhoIs(r, address)
		assert.Error(f, err, address)
	}
	f.Fuzz(func(t *testing.T, address string) {
		if who, err := WhoIs(r, address); err == nil {
			assert.True(t, r.Has(who.ID))
		}
	})
}
