//go:build unix

package daemon

import (
	"fmt"
	"os/user"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
	"tunneld/internal/testing/simnet"
)

func hashOf(text string) string { return roster.PolicyHash(roster.PolicyLabel(text)) }

func TestTheLogNamesUsersAndKeepsPoliciesOnEveryAdmin(t *testing.T) {
	net := simnet.New(1)
	a, b := newBox(t, net, "a"), newBox(t, net, "b")
	hosted := must(a, api.Up, hosting())
	must(b, api.Up, api.UpRequest{Name: "b", Invite: hosted.Text})
	me, err := user.Current()
	require.NoError(t, err)
	var route api.Destination
	require.NoError(t, route.UnmarshalText([]byte("192.168.7.0/24")))
	assert.False(t, must(a, api.GetPastPolicy, api.PastPolicyRequest{Time: time.Now()}).Set)
	refused(a, api.GetPastPolicy, api.PastPolicyRequest{Time: time.Now().Add(-time.Hour)}, "does not reach back")
	refused(a, api.GetPastPolicy, api.PastPolicyRequest{Hash: "abcdef"}, "no policy in the log")
	refused(a, api.GetPastPolicy, api.PastPolicyRequest{}, "give a time")

	earlier := len(must(a, api.GetLog, api.None{}).Events)
	change := func(n int) {
		must(a, api.SetPolicy, api.PolicyRequest{Source: fmt.Sprint("# ", n)})
		must(a, api.CreateInvite, api.InviteRequest{Uses: 1, TTL: time.Hour})
		must(a, api.AddGuest, api.GuestRequest{Name: fmt.Sprint("g", n), Tags: []string{"t"}, PublicKey: []byte(fmt.Sprintf("%032d", n)), Endpoint: "vpn.example"})
		must(a, api.ApproveRoute, api.RouteRequest{Member: "b", Routes: []api.Destination{route}})
		must(a, api.RevokeRoute, api.RouteRequest{Member: "b", Routes: []api.Destination{route}})
	}
	change(1)
	change(2)
	must(a, api.AddAdmin, api.AddAdminRequest{Member: "b", Force: true})
	b.await(func() bool {
		p, _ := api.GetPastPolicy.Call(t.Context(), b.client, api.PastPolicyRequest{Hash: hashOf("# 1")})
		return p.Source == "# 1"
	})
	change(3)
	for _, e := range must(a, api.GetLog, api.None{}).Events[earlier:] {
		assert.Equal(t, hosted.Self.Name, e.Admin)
		assert.False(t, e.Void)
		if e.Kind != string(roster.EventSoftware) {
			assert.True(t, strings.HasSuffix(e.User, me.Username), "%+v", e)
		}
	}
	assert.Equal(t, "# 3", must(a, api.GetPastPolicy, api.PastPolicyRequest{Time: time.Now()}).Source)

	listed := func() api.Listing {
		for _, m := range must(a, api.ListMembers, api.None{}).Members {
			if m.Name == "b" {
				return m
			}
		}
		return api.Listing{}
	}
	assert.Equal(t, api.AdminFull, listed().Admin)
	assert.True(t, listed().Online)
	b.stop()
	a.await(func() bool { return !listed().LastSeen.IsZero() })
}

func TestSeveralMembersAreRemovedTogetherOrNotAtAll(t *testing.T) {
	const runners = 2 * roster.MaxHistory
	a := newBox(t, simnet.New(1), "a")
	host := must(a, api.Up, hosting()).Self.Name
	a.stop()
	s, err := store.Open(a.config.StateDir)
	require.NoError(t, err)
	key, r, _, err := s.Membership()
	require.NoError(t, err)
	invite := roster.Invite{Key: identity.NewKey().ID(), Uses: runners, Tags: []string{"ci"}}
	r, err = r.AddInvite(key, invite, time.Now())
	for n := 0; n < runners && err == nil; n++ {
		r, _, err = r.Admit(key, identity.NewKey().ID(), fmt.Sprint("r", n), invite.Key, time.Now())
	}
	require.NoError(t, err)
	require.NoError(t, s.SaveRoster(r))
	require.NoError(t, s.Close())
	a.start()
	a.await(func() bool { return a.status().State == api.StateUp })

	for other, why := range map[string]string{"nobody": "no member has the name", "tag:none": "no member has the tag", host: "cannot be removed"} {
		refused(a, api.RemoveMembers, api.RemoveMembersRequest{Members: []string{"r1", other}}, why)
	}
	require.Len(t, must(a, api.ListMembers, api.None{}).Members, 1+runners)
	assert.Len(t, must(a, api.RemoveMembers, api.RemoveMembersRequest{Members: []string{"r1", "tag:ci"}}).Members, runners)
	assert.Len(t, must(a, api.ListMembers, api.None{}).Members, 1)
	logged := 0
	for _, e := range must(a, api.GetLog, api.None{}).Events {
		if e.Kind == string(roster.EventRemoved) && e.User != "" {
			logged++
		}
	}
	assert.Equal(t, runners, logged)
}
