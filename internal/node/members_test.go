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
	"tunneld/internal/api"
	"tunneld/internal/invite"
	"tunneld/internal/roster"
	"tunneld/internal/simnet"
	"tunneld/mux"
)

func (m *machine) remove(name string) {
	_, err := m.RemoveMember(api.MemberRequest{Member: name})
	require.NoError(m.w, err)
}

func (m *machine) outdated() bool { return m.standing.Err() != nil }

func (m *machine) lists(name string) bool {
	_, ok := m.ledger.current().ByName(name)
	return ok
}

func (m *machine) notes(words string) bool {
	return strings.Contains(strings.Join(m.Status(m.w.Context()).Notices, " "), words)
}

func (m *machine) inviteAs(req api.InviteRequest) invite.Invite {
	req.Uses, req.TTL = 10, time.Hour
	issued, err := m.Invite(m.w.Context(), req)
	require.NoError(m.w, err)
	inv, err := invite.Parse(issued.Text)
	require.NoError(m.w, err)
	return inv
}

func TestRemovalEndsStreamsAndTheRemovedIsTold(t *testing.T) {
	eachMode(t, func(w *world, opts api.HostOptions) {
		host, a, b := w.twoHomes(opts)
		a.reaches(b, 20*time.Second)
		header := mux.Header{Kind: mux.Duplex, Method: "test", Version: 1}
		a.transport.mux.Handle(header, func(s *mux.Stream) { _, _ = io.Copy(io.Discard, s) })
		stream, err := b.transport.mux.Open(w.Context(), a.self, header)
		require.NoError(w, err)
		defer stream.Close()

		host.remove("b")
		w.within(time.Second, "the stream ends and b is told", func() bool { return stream.Context().Err() != nil && b.outdated() })
		w.within(100*time.Millisecond, "a drops b", func() bool { return !slices.Contains(a.transport.mux.Linked(), b.self) })
		assert.False(w, a.lists("b"))
		a.reaches(host, 2*time.Second)
	})
}

func TestAMemberRemovedWhileOffIsToldOnItsReturn(t *testing.T) {
	eachMode(t, func(w *world, opts api.HostOptions) {
		host, _, b := w.twoHomes(opts)
		b.down()
		host.remove("b")
		time.Sleep(time.Minute)
		b.resume()
		w.within(3*time.Second, "b is told", b.outdated)
	})
}

func TestARemovedMemberIsToldByAHostThatHasRestarted(t *testing.T) {
	eachMode(t, func(w *world, opts api.HostOptions) {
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
		host, a, b := w.twoHomes(api.HostOptions{})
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
	eachMode(t, func(w *world, opts api.HostOptions) {
		host, a, b := w.twoHomes(opts)
		require.True(w, a.Leave(w.Context()))
		removal, _ := host.ledger.current().Removal(a.self)
		assert.Equal(w, roster.ReasonLeft, removal.Reason)
		host.down()
		assert.False(w, b.Leave(w.Context()))
	})
}

func TestOnlyTheHostEdits(t *testing.T) {
	simulate(t, func(w *world) {
		_, a, _ := w.twoHomes(api.HostOptions{})
		req := api.MemberRequest{Member: "b", Name: "c"}
		_, errRemove := a.RemoveMember(req)
		_, errRename := a.RenameMember(req)
		_, errTag := a.TagMember(req)
		_, errRevoke := a.RevokeInvite(api.RevokeRequest{})
		for _, err := range []error{errRemove, errRename, errTag, errRevoke, a.AddServer(w.Context(), ""), a.RemoveServer(w.Context(), "")} {
			assert.ErrorContains(w, err, "` on host")
		}
	})
}

func TestEphemeralsGoOnlyWhenSeenToBeOffline(t *testing.T) {
	simulate(t, func(w *world) {
		site, key := w.net.Host("server", simnet.Public), identity.NewKey()
		server, locator := w.serve(site, key)
		host := w.machine("host", simnet.Public).mustHost(api.HostOptions{Rendezvous: []string{locator}})
		w.machine("lasting", simnet.Home).mustJoin(host.invite(1, time.Hour)).down()
		inv := host.inviteAs(api.InviteRequest{Ephemeral: true})
		w.machine("idle", simnet.Home).mustJoin(inv)
		w.machine("gone", simnet.Home).mustJoin(inv).crash()

		host.down()
		time.Sleep(2 * ephemeralLife)
		server.Close()
		host.resume()
		time.Sleep(2 * ephemeralLife)
		w.serve(site, key)
		time.Sleep(ephemeralLife - time.Minute)
		require.True(w, host.lists("gone"))
		time.Sleep(3 * time.Minute)
		assert.False(w, host.lists("gone"))
		assert.True(w, host.lists("idle"))
		assert.True(w, host.lists("lasting"))
	})
}

func TestAHostThatMayBeCutOffWaitsLonger(t *testing.T) {
	simulate(t, func(w *world) {
		host := w.machine("host", simnet.Public).mustHost(api.HostOptions{})
		w.machine("gone", simnet.Home).mustJoin(host.inviteAs(api.InviteRequest{Ephemeral: true})).down()
		time.Sleep(loneLife - time.Minute)
		require.True(w, host.lists("gone"))
		time.Sleep(3 * time.Minute)
		assert.False(w, host.lists("gone"))
	})
}

func TestClonesAreReported(t *testing.T) {
	simulate(t, func(w *world) {
		_, a, b := w.twoHomes(api.HostOptions{})
		a.reaches(b, 2*time.Second)
		twin := w.machine("twin", simnet.Home)
		require.NoError(w, twin.cfg.Store.SaveMembership(b.key, b.ledger.current()))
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
		host, a, b := w.twoHomes(api.HostOptions{})
		key := identity.NewKey()
		site := w.net.Host("server", simnet.Public)
		_, locator := w.serve(site, key)
		usesOnly := func(m *machine, ids ...identity.ID) bool {
			return slices.EqualFunc(m.servers.all(), ids, func(s *server, id identity.ID) bool { return s.ID == id && s.Err() == nil })
		}
		require.NoError(w, host.AddServer(w.Context(), locator))
		require.NoError(w, host.RemoveServer(w.Context(), "embedded"))
		assert.True(w, usesOnly(host, key.ID()) && usesOnly(a, key.ID()) && usesOnly(b, key.ID()))
		a.reaches(b, 2*time.Second)

		host.down()
		host.resume()
		w.machine("c", simnet.Home).mustJoin(host.invite(1, time.Hour))
		w.within(time.Second, "the host registers again", func() bool { return usesOnly(host, key.ID()) })
		assert.Nil(w, host.advertiser.server, "the embedded server stays off")

		time.Sleep(10 * time.Minute) // links close, so only the server can tell
		require.NoError(w, host.RemoveServer(w.Context(), site.Addr().String()))
		assert.True(w, usesOnly(a) && usesOnly(b))
		a.reaches(b, 20*time.Second)
	})
}
