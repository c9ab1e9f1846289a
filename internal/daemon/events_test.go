//go:build unix

package daemon

import (
	"context"
	"iter"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
	"tunneld/internal/testing/simnet"
)

func TestEvents(t *testing.T) {
	t.Parallel()
	net := simnet.New(1)
	a, b := newBox(t, net, "a"), newBox(t, net, "b")
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	pull, stop := iter.Pull2(api.WatchEvents.Follow(ctx, a.client))
	defer stop()
	next := func(kind api.EventKind) api.LiveEvent {
		for {
			event, err, _ := pull()
			require.NoError(t, err)
			if event.Kind == kind {
				return event
			}
		}
	}
	assert.Equal(t, api.StateNew, next(api.EventState).State)
	invite := must(a, api.Up, hosting()).Text
	assert.True(t, *next(api.EventState).Ready)

	must(b, api.Up, api.UpRequest{Name: "b", Invite: invite})
	assert.Equal(t, "b", next(api.EventMemberJoined).Member.Name)
	assert.Equal(t, api.PathDirect, next(api.EventPath).Peer.Path)
	must(a, api.TagMember, api.MemberRequest{Member: "b", Tags: []string{"web"}})
	assert.Equal(t, []string{"web"}, next(api.EventMemberChanged).Member.Tags)
	must(a, api.SetPolicy, api.PolicyRequest{Source: allowAll})
	next(api.EventPolicy)
	must(a, api.ClearPolicy, api.None{})
	next(api.EventPolicy)
	must(a, api.RemoveMember, api.MemberRequest{Member: "b"})
	assert.Equal(t, "b", next(api.EventMemberRemoved).Member.Name)
	must(a, api.Down, api.None{})
	assert.Equal(t, api.StateDown, next(api.EventState).State)

	a.stop()
	_, err, _ := pull()
	assert.ErrorContains(t, err, "the daemon is stopping")
}
