package node

import (
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/peer/servers"
	"tunneld/internal/session/authority"
	"tunneld/internal/session/invite"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
	"tunneld/internal/testing/simnet"
	"tunneld/mux"
)

func (m *machine) remove(name string) {
	_, err := m.Authority.RemoveMember(name)
	require.NoError(m.w, err)
}

func (m *machine) outdated() bool { return closed(m.Standing.Outdated()) }

func (m *machine) lists(name string) bool {
	_, ok := m.Roster.Current().ByName(name)
	return ok
}

func (m *machine) notes(words string) bool {
	return strings.Contains(strings.Join(m.Status(m.w.Context()).Notices, " "), words)
}

func (m *machine) inviteAs(terms roster.Invite) invite.Invite {
	terms.Uses, terms.Expires = 10, time.Now().Add(time.Hour)
	issued, err := m.Authority.Invite(terms)
	require.NoError(m.w, err)
	inv, err := invite.Parse(issued.Secret.String())
	require.NoError(m.w, err)
	return inv
}

func TestRemovalEndsStreamsAndTheRemovedIsTold(t *testing.T) {
	eachMode(t, func(w *world, opts store.Hosting) {
		host, a, b := w.twoHomes(opts)
		a.reaches(b, 20*time.Second)
		header := mux.Header{Kind: mux.Duplex, Method: "test", Version: 1}
		a.Transport.Mux.Handle(header, func(s *mux.Stream) { _, _ = io.Copy(io.Discard, s) })
		stream, err := b.Transport.Mux.Open(w.Context(), a.id(), header)
		require.NoError(w, err)
		defer stream.Close()

		host.remove("b")
		w.within(time.Second, "the stream ends and b is told", func() bool { return stream.Context().Err() != nil && b.outdated() })
		w.within(100*time.Millisecond, "a drops b", func() bool { return !slices.Contains(a.Transport.Mux.Linked(), b.id()) })
		assert.False(w, a.lists("b"))
		a.reaches(host, 2*time.Second)
	})
}

func TestAMemberRemovedWhileOffIsToldOnItsReturn(t *testing.T) {
	eachMode(t, func(w *world, opts store.Hosting) {
		host, _, b := w.twoHomes(opts)
		b.down()
		host.remove("b")
		time.Sleep(time.Minute)
		b.resume()
		w.within(3*time.Second, "b is told", b.outdated)
	})
}

func TestARemovedMemberIsToldByAHostThatHasRestarted(t *testing.T) {
	eachMode(t, func(w *world, opts store.Hosting) {
		host, _, b := w.twoHomes(opts)
		b.down()
		host.remove("b")
		host.down()
		host.resume()
		time.Sleep(time.Minute)
		b.resume()
		w.within(3*time.Second, "b is told", b.outdated)
	})
}

func TestAReturningMemberHearsOfARemovalFromAPeerAlone(t *testing.T) {
	simulate(t, func(w *world) {
		host, a, b := w.twoHomes(store.Hosting{})
		w.machine("c", simnet.Home).mustJoin(host.invite(1, time.Hour))
		a.reaches(b, 2*time.Second)
		time.Sleep(3 * time.Second)
		a.down()
		host.remove("c")
		time.Sleep(time.Second)
		host.crash()
		a.resume()
		require.True(w, a.lists("c"))
		w.within(5*time.Second, "a hears of it unprompted", func() bool { return !a.lists("c") })
	})
}

func TestLeave(t *testing.T) {
	eachMode(t, func(w *world, opts store.Hosting) {
		host, a, b := w.twoHomes(opts)
		require.True(w, a.Standing.Leave(w.Context()))
		removal, _ := host.Roster.Current().Removal(a.id())
		assert.Equal(w, roster.ReasonLeft, removal.Reason)
		host.down()
		assert.False(w, b.Standing.Leave(w.Context()))
	})
}

func TestOnlyTheHostEdits(t *testing.T) {
	simulate(t, func(w *world) {
		_, a, _ := w.twoHomes(store.Hosting{})
		_, errRemove := a.Authority.RemoveMember("b")
		_, errRename := a.Authority.RenameMember("b", "c")
		_, errTag := a.Authority.TagMember("b", nil)
		_, errRevoke := a.Authority.RevokeInvite("")
		for _, err := range []error{errRemove, errRename, errTag, errRevoke, a.Authority.AddServer(w.Context(), ""), a.Authority.RemoveServer(w.Context(), "")} {
			assert.ErrorContains(w, err, "` on host")
		}
	})
}

func TestEphemeralsGoOnlyWhenSeenToBeOffline(t *testing.T) {
	simulate(t, func(w *world) {
		site, key := w.net.Host("server", simnet.Public), identity.NewKey()
		server, locator := w.serve(site, key)
		host := w.machine("host", simnet.Public).mustHost(store.Hosting{Rendezvous: []string{locator}})
		w.machine("lasting", simnet.Home).mustJoin(host.invite(1, time.Hour)).down()
		inv := host.inviteAs(roster.Invite{Ephemeral: true})
		w.machine("idle", simnet.Home).mustJoin(inv)
		w.machine("gone", simnet.Home).mustJoin(inv).crash()

		host.down()
		time.Sleep(2 * authority.EphemeralLife)
		server.Close()
		host.resume()
		time.Sleep(2 * authority.EphemeralLife)
		w.serve(site, key)
		time.Sleep(authority.EphemeralLife - time.Minute)
		require.True(w, host.lists("gone"))
		time.Sleep(3 * time.Minute)
		assert.False(w, host.lists("gone"))
		assert.True(w, host.lists("idle"))
		assert.True(w, host.lists("lasting"))
	})
}

func TestAHostThatMayBeCutOffWaitsLonger(t *testing.T) {
	simulate(t, func(w *world) {
		host := w.machine("host", simnet.Public).mustHost(store.Hosting{})
		w.machine("gone", simnet.Home).mustJoin(host.inviteAs(roster.Invite{Ephemeral: true})).down()
		time.Sleep(authority.LoneLife - time.Minute)
		require.True(w, host.lists("gone"))
		time.Sleep(3 * time.Minute)
		assert.False(w, host.lists("gone"))
	})
}

func TestClonesAreReported(t *testing.T) {
	simulate(t, func(w *world) {
		_, a, b := w.twoHomes(store.Hosting{})
		a.reaches(b, 2*time.Second)
		twin := w.machine("twin", simnet.Home)
		require.NoError(w, twin.cfg.Store.SaveMembership(b.key, b.Roster.Current()))
		twin.resume()
		w.within(time.Minute, "all three say so", func() bool {
			return b.notes("this machine's key") && twin.notes("this machine's key") && a.notes("the key of b")
		})
		assert.True(w, a.sees(b).Cloned)
		a.reaches(b, time.Second)
	})
}

func TestMembersFollowTheListOfServers(t *testing.T) {
	simulate(t, func(w *world) {
		host, a, b := w.twoHomes(store.Hosting{})
		key := identity.NewKey()
		site := w.net.Host("server", simnet.Public)
		_, locator := w.serve(site, key)
		usesOnly := func(m *machine, ids ...identity.ID) bool {
			return slices.EqualFunc(m.Transport.Servers.All(), ids, func(s *servers.Server, id identity.ID) bool { return s.ID == id && s.Err() == nil })
		}
		require.NoError(w, host.Authority.AddServer(w.Context(), locator))
		require.NoError(w, host.Authority.RemoveServer(w.Context(), "embedded"))
		assert.True(w, usesOnly(host, key.ID()) && usesOnly(a, key.ID()) && usesOnly(b, key.ID()))
		a.reaches(b, 2*time.Second)

		host.down()
		host.resume()
		w.machine("c", simnet.Home).mustJoin(host.invite(1, time.Hour))
		w.within(time.Second, "the host registers again", func() bool { return usesOnly(host, key.ID()) })
		assert.Nil(w, host.Node.site.Server(host.Roster.Current()), "the embedded server stays off")

		time.Sleep(10 * time.Minute) // links close, so only the server can tell
		require.NoError(w, host.Authority.RemoveServer(w.Context(), site.Addr().String()))
		assert.True(w, usesOnly(a) && usesOnly(b))
		a.reaches(b, 20*time.Second)
	})
}

func TestAServerThatWasRebuiltReplacesItsFormerSelf(t *testing.T) {
	simulate(t, func(w *world) {
		site := w.net.Host("server", simnet.Public)
		server, locator := w.serve(site, identity.NewKey())
		host, a, b := w.twoHomes(store.Hosting{Rendezvous: []string{locator}})
		earlier := host.invite(1, time.Hour)
		time.Sleep(10 * time.Minute) // links and mappings close
		server.Close()
		_, locator = w.serve(site, identity.NewKey())
		w.within(30*time.Second, "status names the cause", func() bool { return a.notes("rebuilt with a new key") })
		assert.ErrorContains(w, a.Authority.AddServer(w.Context(), locator), "` on host")

		require.NoError(w, host.Authority.AddServer(w.Context(), locator))
		assert.Len(w, host.Roster.Current().Servers(), 1)
		dead, _ := host.Roster.Current().Invite(earlier.Key())
		assert.True(w, dead.Revoked)
		c := w.machine("c", simnet.Home)
		err := c.tryJoin(earlier)
		assert.ErrorContains(w, err, "new key")
		assert.NotContains(w, err.Error(), "firewall")

		c.mustJoin(host.invite(1, time.Hour))
		require.NoError(w, a.Authority.AddServer(w.Context(), locator))
		require.NoError(w, b.Authority.AddServer(w.Context(), locator))
		a.reaches(b, 3*time.Second)
		a.reaches(c, 3*time.Second)
	})
}

func TestAnInviteIsRevokedWithTheLastServerThatItNames(t *testing.T) {
	simulate(t, func(w *world) {
		_, first := w.serve(w.net.Host("first", simnet.Public), identity.NewKey())
		_, second := w.serve(w.net.Host("second", simnet.Public), identity.NewKey())
		host := w.machine("host", simnet.Home).mustHost(store.Hosting{Rendezvous: []string{first}})
		early := host.invite(1, time.Hour)
		require.NoError(w, host.Authority.AddServer(w.Context(), second))
		late := host.invite(1, time.Hour)
		require.NoError(w, host.Authority.RemoveServer(w.Context(), first))

		listed, _ := host.Roster.Current().Invite(early.Key())
		assert.True(w, listed.Revoked)
		w.machine("a", simnet.Home).mustJoin(late)
	})
}
