package node

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/session/authority"
	"tunneld/internal/session/store"
	"tunneld/internal/testing/simnet"
)

func TestAnOlderBackupSettlesOnOneRoster(t *testing.T) {
	eachMode(t, func(w *world, opts store.Hosting) {
		old, a, b := w.twoHomes(opts)
		revoked := old.invite(1, time.Hour)
		backup, err := old.cfg.Store.Backup()
		require.NoError(w, err)

		_, err = old.Authority.RevokeInvite(revoked.String())
		require.NoError(w, err)
		later := old.invite(5, time.Hour)
		c := w.machine("c", simnet.Home).mustJoin(later)
		c.reaches(a, 20*time.Second)
		old.remove("b")
		time.Sleep(time.Second)
		b.down()
		old.crash()

		host := w.machine("moved", simnet.Public)
		require.NoError(w, host.cfg.Store.Restore(backup, time.Now()))
		host.resume()
		hostAddrs, err := host.Authority.TakeOver(backup.Roster)
		require.NoError(w, err)
		if len(hostAddrs) > 0 {
			require.NoError(w, a.Connect(w.Context(), api.ConnectRequest{Peer: "host", Address: hostAddrs[0]}))
		}
		w.within(90*time.Second, "one roster", func() bool {
			head := host.Roster.Current().Head()
			return head.Equal(a.Roster.Current().Head()) && head.Equal(c.Roster.Current().Head())
		})
		assert.True(w, host.lists("c"))
		assert.False(w, host.lists("b"))
		c.reaches(host, time.Minute)

		d := w.machine("d", simnet.Home)
		fresh := host.invite(1, time.Hour)
		revoked.Servers, revoked.HostAddrs = fresh.Servers, fresh.HostAddrs
		later.Servers, later.HostAddrs = fresh.Servers, fresh.HostAddrs
		assert.ErrorContains(w, d.tryJoin(revoked), "revoked")
		assert.ErrorContains(w, d.tryJoin(later), "revoked")
		d.mustJoin(fresh)
	})
}

// restore makes m the host of a backup's session.
func (m *machine) restore(backup store.Backup) (hostAddrs []string) {
	require.NoError(m.w, m.cfg.Store.Restore(backup, time.Now()))
	m.resume()
	hostAddrs, err := m.Authority.TakeOver(backup.Roster)
	require.NoError(m.w, err)
	return hostAddrs
}

func (m *machine) backup() store.Backup {
	backup, err := m.cfg.Store.Backup()
	require.NoError(m.w, err)
	return backup
}

// replaced returns a session whose host went down and was restored on heir.
func (w *world) replaced(opts store.Hosting) (old, heir, a *machine) {
	old, a, b := w.twoHomes(opts)
	time.Sleep(2 * time.Second)
	backup := old.backup()
	old.down()
	heir = w.machine("heir", simnet.Public)
	if addrs := heir.restore(backup); len(addrs) > 0 {
		for _, m := range []*machine{a, b} {
			require.NoError(w, m.Connect(w.Context(), api.ConnectRequest{Peer: "host", Address: addrs[0]}))
		}
	}
	time.Sleep(10 * time.Minute)
	return old, heir, a
}

func TestAHostThatWasReplacedStepsDown(t *testing.T) {
	eachMode(t, func(w *world, opts store.Hosting) {
		old, heir, a := w.replaced(opts)
		old.resume()
		old.remove("b") // before it can know
		w.within(25*time.Second, "it steps down", old.outdated)
		_, err := old.Authority.RemoveMember("a")
		assert.ErrorContains(w, err, "restored on another machine")
		assert.True(w, old.notes("no longer the host"))
		old.down()

		w.within(time.Minute, "its removal holds everywhere", func() bool { return !heir.lists("b") && !a.lists("b") })
		assert.False(w, heir.outdated())
		a.reaches(heir, time.Minute)
	})
}

func TestTheLaterCopyOfAHostChangesNothing(t *testing.T) {
	simulate(t, func(w *world) {
		_, locator := w.serve(w.net.Host("server", simnet.Public), identity.NewKey())
		host, a, _ := w.twoHomes(store.Hosting{Rendezvous: []string{locator}})
		twin := w.machine("twin", simnet.Public)
		require.NoError(w, twin.cfg.Store.SaveMembership(host.key, host.Roster.Current()))
		require.NoError(w, twin.cfg.Store.SetPrefs(store.Prefs{Host: &store.Hosting{Rendezvous: []string{locator}}}))
		twin.resume()
		time.Sleep(500 * time.Millisecond)
		twin.remove("b") // while it passes for a restart
		host.invite(1, time.Hour)
		host.invite(1, time.Hour)

		w.within(time.Minute, "each says which it is", func() bool { return host.notes("started first") && twin.notes("was running first") })
		_, err := twin.Authority.RemoveMember("a")
		assert.ErrorContains(w, err, "was running first")
		w.within(5*time.Second, "the two histories meet", func() bool {
			return !host.lists("b") && a.Roster.Current().Head().Equal(host.Roster.Current().Head())
		})
	})
}

func TestProbingAHostDisturbsNothing(t *testing.T) {
	eachMode(t, func(w *world, opts store.Hosting) {
		host, a, _ := w.twoHomes(opts)
		backup, spare := host.backup(), w.net.Host("spare", simnet.Home)
		probe := func() authority.HostState {
			state, err := authority.ProbeHost(w.Context(), spare, nil, backup.Key, backup.Roster)
			require.NoError(w, err)
			return state
		}
		assert.Equal(w, authority.HostOnline, probe())
		assert.True(w, host.Roster.Current().Head().Equal(backup.Roster.Head()))
		assert.Empty(w, host.Status(w.Context()).Notices)
		a.reaches(host, time.Second)
		host.down()
		assert.Equal(w, authority.HostSilent, probe())
	})
}
