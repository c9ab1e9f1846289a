//go:build unix

package daemon

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
	"tunneld/internal/testing/simnet"
)

func TestAMachineWhoseRemovalIsUndoneComesBack(t *testing.T) {
	net := simnet.New(1)
	host := newBox(t, net, "host")
	invite := must(host, api.Up, api.UpRequest{Name: "host", Host: &api.HostOptions{}, FirstInvite: api.InviteRequest{Uses: 4, TTL: time.Hour}}).Text
	join := func(name string) *box {
		b := newBox(t, net, name)
		must(b, api.Up, api.UpRequest{Name: name, Invite: invite})
		return b
	}
	thief, left, restarted, down := join("thief"), join("left"), join("restarted"), join("down")
	self := down.status().Self
	must(host, api.AddAdmin, api.AddAdminRequest{Member: "thief"})
	for _, b := range []*box{thief, left, restarted, down} {
		b.await(func() bool { return len(must(b, api.ListAdmins, api.None{}).Admins) == 2 })
	}
	for _, b := range []*box{left, restarted, down} {
		must(thief, api.RemoveMember, api.MemberRequest{Member: b.status().Self.Name})
		b.await(func() bool { return b.status().State == api.StateRemoved })
	}
	restarted.restart()
	must(down, api.Down, api.None{})
	refused(down, api.Up, api.UpRequest{}, "was removed")

	must(host, api.RemoveAdmin, api.RemoveAdminRequest{Member: "thief", UndoRemovals: time.Hour})
	for _, b := range []*box{left, restarted} {
		b.await(func() bool { return b.status().State == api.StateUp })
	}
	assert.Equal(t, api.StateRemoved, down.status().State, "one that was told to stay down asks nobody")
	assert.Equal(t, self.IPv4, must(down, api.Up, api.UpRequest{}).Self.IPv4)
}

func TestRemovingAnAdminAsAMemberReviewsItsChanges(t *testing.T) {
	net := simnet.New(1)
	host := newBox(t, net, "host")
	invite := must(host, api.Up, api.UpRequest{Name: "host", Host: &api.HostOptions{}, FirstInvite: api.InviteRequest{Uses: 4, TTL: time.Hour}}).Text
	boxes := map[string]*box{}
	for _, name := range []string{"thief", "crony", "plain"} {
		boxes[name] = newBox(t, net, name)
		must(boxes[name], api.Up, api.UpRequest{Name: name, Invite: invite})
	}
	admins := func(b *box, n int) {
		b.await(func() bool { return len(must(b, api.ListAdmins, api.None{}).Admins) == n })
	}
	must(host, api.AddAdmin, api.AddAdminRequest{Member: "thief"})
	admins(boxes["thief"], 2)
	must(boxes["thief"], api.AddAdmin, api.AddAdminRequest{Member: "crony"})
	admins(host, 3)

	assert.Nil(t, must(host, api.RemoveMember, api.MemberRequest{Member: "plain"}).Review)
	review := must(host, api.RemoveMember, api.MemberRequest{Member: "thief"}).Review
	require.NotNil(t, review)
	require.Len(t, review.Deeds, 1)
	assert.Equal(t, "crony", review.Deeds[0].Name)
	assert.Contains(t, review.Notices[0], "crony was made an admin by thief, and still is")
	assert.NotNil(t, must(host, api.RemoveMembers, api.RemoveMembersRequest{Members: []string{"crony"}}).Review)
}
