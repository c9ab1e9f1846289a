//go:build unix

package daemon

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
	"tunneld/internal/testing/simnet"
)

// unattended restarts b with a set-up, and returns what stands for its invite's file.
func (b *box) unattended() *atomic.Pointer[string] {
	var file atomic.Pointer[string]
	b.stop()
	b.config.Setup = Setup{Name: "b", Invite: func(context.Context) (string, error) {
		if text := file.Load(); text != nil {
			return *text, nil
		}
		return "", errors.New("no such file")
	}}
	b.start()
	return &file
}

func (b *box) awaitReady() api.Status {
	b.t.Helper()
	b.await(func() bool { _, err := api.CheckReady.Call(b.t.Context(), b.client, api.None{}); return err == nil })
	return b.status()
}

func (b *box) awaitWaiting(reason string) {
	b.t.Helper()
	b.await(func() bool { return strings.Contains(b.status().Waiting, reason) })
	_, err := api.CheckReady.Call(b.t.Context(), b.client, api.None{})
	assert.Equal(b.t, api.CodeNotReady, api.CodeOf(err))
}

func TestASetUpJoinsOnceWithEachInvite(t *testing.T) {
	t.Parallel()
	net := simnet.New(1)
	a, b, other := newBox(t, net, "a"), newBox(t, net, "b"), newBox(t, net, "other")
	file := b.unattended()
	b.awaitWaiting("no such file")
	file.Store(new("nonsense"))
	b.awaitWaiting("invite")

	b.noTUN.Store(true)
	file.Store(new(must(a, api.Up, hosting()).Text))
	b.awaitWaiting("no TUN driver")
	must(b, api.Down, api.None{})
	b.noTUN.Store(false)
	b.restart()
	b.awaitWaiting("tunneld down")
	first := must(b, api.Up, api.UpRequest{})
	assert.Equal(t, "b", first.Self.Name)

	b.restart()
	again := b.awaitReady()
	assert.Equal(t, first.Self, again.Self)
	assert.Empty(t, again.Notices, "its invite is spent")

	file.Store(new(must(a, api.CreateInvite, api.DefaultFirstInvite).Text))
	must(b, api.Leave, api.LeaveRequest{})
	b.awaitWaiting("a new invite")
	file.Store(new(must(a, api.CreateInvite, api.DefaultFirstInvite).Text))
	second := b.awaitReady()

	must(a, api.RemoveMember, api.MemberRequest{Member: second.Self.Name})
	b.awaitWaiting("a new invite")
	b.restart()
	b.awaitWaiting("a new invite")
	file.Store(new(must(a, api.CreateInvite, api.DefaultFirstInvite).Text))
	assert.NotEqual(t, second.Self.ID, b.awaitReady().Self.ID)

	elsewhere := must(other, api.Up, hosting())
	file.Store(&elsewhere.Text)
	b.restart()
	b.await(func() bool { return strings.Contains(strings.Join(b.status().Notices, " "), "another session") })
	assert.Equal(t, first.Session, b.awaitReady().Session)
	must(b, api.Leave, api.LeaveRequest{})
	assert.Equal(t, elsewhere.Session, b.awaitReady().Session)
}

func TestAChangedSetUpTakesBackOnlyItsOwn(t *testing.T) {
	t.Parallel()
	a := newBox(t, simnet.New(1), "a")
	must(a, api.Up, hosting())
	exposedWith := func(ports ...api.Exposure) []api.Exposure {
		a.stop()
		a.config.Machine, a.config.Setup.Exposed = a.config.Machine.InUserspace(), ports
		a.start()
		a.awaitReady()
		return must(a, api.ListExposed, api.None{}).Ports
	}
	web, moved, byHand := api.Exposure{Port: 80, LocalPort: 8080}, api.Exposure{Port: 80, LocalPort: 8081}, api.Exposure{Port: 22, LocalPort: 22}
	assert.Equal(t, []api.Exposure{web}, exposedWith(web))
	must(a, api.Expose, byHand)
	assert.Equal(t, []api.Exposure{byHand, moved}, exposedWith(moved))
	assert.Equal(t, []api.Exposure{byHand}, exposedWith())
}

func TestAMemberThatAwaitsApprovalIsNotReady(t *testing.T) {
	t.Parallel()
	net := simnet.New(1)
	a, b := newBox(t, net, "a"), newBox(t, net, "b")
	refused(a, api.CheckReady, api.None{}, "no session")
	assert.True(t, must(a, api.Up, hosting()).Ready)
	must(b, api.Up, api.UpRequest{Name: "b", Invite: must(a, api.CreateInvite, api.InviteRequest{Uses: 1, TTL: time.Hour, Approve: true}).Text})
	refused(b, api.CheckReady, api.None{}, "approval")
	must(a, api.ApproveMember, api.MemberRequest{Member: "b"})
	b.awaitReady()
	must(a, api.Down, api.None{})
	b.await(func() bool { return !b.status().Ready })
	refused(b, api.CheckReady, api.None{}, "answers")
}

func TestAnEphemeralMemberLeavesWhenStopped(t *testing.T) {
	t.Parallel()
	net := simnet.New(1)
	a, b := newBox(t, net, "a"), newBox(t, net, "b")
	must(a, api.Up, hosting())
	var restarting atomic.Bool
	b.stop()
	b.config.Restarting = restarting.Load
	b.unattended().Store(new(must(a, api.CreateInvite, api.InviteRequest{Uses: 2, TTL: time.Hour, Ephemeral: true}).Text))
	first := b.awaitReady().Self

	restarting.Store(true)
	b.restart()
	require.Equal(t, first, b.awaitReady().Self)

	restarting.Store(false)
	b.stop()
	assert.Empty(t, a.status().Peers)
	b.start()
	second := b.awaitReady().Self
	assert.NotEqual(t, first.ID, second.ID)
	assert.Equal(t, "b", second.Name)
}

func TestAMemberThatWasRemovedForBeingOfflineJoinsAgain(t *testing.T) {
	t.Parallel()
	net := simnet.New(1)
	a, b := newBox(t, net, "a"), newBox(t, net, "b")
	must(a, api.Up, api.UpRequest{Name: "a", Host: &api.HostOptions{}})
	b.unattended().Store(new(must(a, api.CreateInvite, api.InviteRequest{Uses: 2, TTL: time.Hour, Ephemeral: true}).Text))
	first := b.awaitReady().Self

	a.stop()
	state, err := store.Open(a.config.StateDir)
	require.NoError(t, err)
	key, r, _, err := state.Membership()
	require.NoError(t, err)
	r, err = r.Remove(key, first.ID, roster.ReasonTimeout, time.Now())
	require.NoError(t, err)
	require.NoError(t, errors.Join(state.SaveRoster(r), state.Close()))
	a.start()
	b.await(func() bool { now := b.status(); return now.Ready && now.Self.ID != first.ID })
}
