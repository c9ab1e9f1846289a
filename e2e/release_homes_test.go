//go:build linux

package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
	"tunneld/internal/testing/lab"
)

func TestReleaseIsAMemberOfALargeSession(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release lab.Release) {
		l := newLab(t)
		var flags []string
		servers := make(map[string]*lab.Process)
		for i, runs := range []lab.Release{release, release, lab.Today, lab.Today} {
			machine := l.Host(fmt.Sprint("server", i), lab.Public).Running(runs)
			server, locator := machine.Rendezvous()
			servers[machine.Addr.String()+":6108"], flags = server, append(flags, "--rendezvous", locator)
		}
		session := l.Host("host", lab.Home).Boot().HostSession(flags...)
		padRoster(t, session.Host, 128)
		old, a := session.Join(l.Host("old", lab.Random).Running(release)), session.Join(l.Host("new", lab.Random))
		a.Daemon.Stop() // a joiner would stay at every server for a while
		a.Restart()

		l.Await("the new member to be at its homes", func() bool {
			homes := a.Status().Servers
			return len(homes) == 2 && !slices.ContainsFunc(homes, func(s api.Server) bool { return !s.Home || !s.Connected })
		})
		assert.Regexp(t, `(?s)(connected, home.*){2}`, a.Tunneld("servers").Must())
		assert.Regexp(t, `(?s)(not needed.*){2}`, a.Tunneld("servers").Must())
		assert.Contains(t, a.Tunneld("status").Must(), "This machine's home servers are at")
		assert.Contains(t, a.Tunneld("doctor").Try().Stdout, "(a home of this machine)")
		assert.Len(t, old.Status().Servers, len(servers))
		l.Await("each to see the other", func() bool { return old.Peer(a).Online && a.Peer(old).Online })

		servers[a.Status().Servers[0].Address].Kill()
		old.AwaitPing(a.Self.IPv4)
		a.AwaitPing(old.Self.IPv4)
		session.Host.Tunneld("members", "remove", old.Name).Must()
		l.Await("both to hear of the removal", func() bool { return old.Status().State == api.StateRemoved && a.Peer(old).Name == "" })
	})
}

// padRoster gives a session members that are only keys.
func padRoster(t *testing.T, host *lab.Node, members int) {
	host.Daemon.Stop()
	state, err := store.Open(host.StateDir())
	require.NoError(t, err)
	key, r, _, err := state.Membership()
	require.NoError(t, err)
	invite := identity.NewKey().ID()
	r, err = r.AddInvite(key, roster.Invite{Key: invite, Uses: members}, time.Now())
	for err == nil && r.Len() < members {
		r, _, err = r.Admit(key, identity.NewKey().ID(), fmt.Sprint("key", r.Len()), invite, time.Now())
	}
	require.NoError(t, err)
	require.NoError(t, state.SaveRoster(r))
	require.NoError(t, state.Close())
	host.Restart()
}
