package node

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
	"tunneld/internal/testing/simnet"
	"tunneld/rendezvous"
)

// isolate cuts m off from these and from the server, until the result is called.
func (s *team) isolate(m *machine, from ...*machine) (heal func()) {
	sites := []*simnet.Host{s.serverSite}
	for _, other := range from {
		sites = append(sites, other.site)
	}
	for _, site := range sites {
		s.net.Cut(m.site, site)
	}
	return func() {
		for _, site := range sites {
			s.net.Heal(m.site, site)
		}
	}
}

func (m *machine) appeal() error { return Appeal(m.w.Context(), m.cfg) }

func TestARecoveryEndsADuel(t *testing.T) {
	for _, side := range []string{"the server's", "the other"} {
		t.Run("on "+side+" side", func(t *testing.T) {
			withTeam(t, func(s *team) {
				heal := s.isolate(s.second, s.founder, s.a, s.b)
				s.founder.revokes("second", time.Time{})
				s.second.revokes("host", time.Time{})
				s.agree(time.Second, s.founder, s.a, s.b)
				heal()
				s.within(time.Minute, "the second hears of the duel", func() bool {
					dispute, _ := s.second.Roster.Dispute()
					return !dispute.Heard.IsZero()
				})
				time.Sleep(2 * time.Minute)
				assert.Equal(t, "host", s.a.adminNames())
				assert.Equal(t, "second", s.second.adminNames())

				heir := s.a
				if side == "the other" {
					heir = s.second
				}
				heir.recovers(s.recovery, time.Time{})
				s.agree(5*time.Second, s.founder, s.second, s.a, s.b)
				assert.Equal(t, heir.name, s.b.adminNames())
				s.machine("c", simnet.Home).mustJoin(heir.invite(1, time.Hour)).reaches(s.b, 3*time.Second)
			})
		})
	}
}

func TestAMemberThatAThiefRemovedRecoversTheSession(t *testing.T) {
	withTeam(t, func(s *team) {
		theft, addr := time.Now().Truncate(time.Second), s.b.addr()
		for _, m := range []*machine{s.second, s.a, s.b} {
			s.founder.remove(m.name)
			m.ousted()
		}
		s.a.recovers(s.recovery, theft)
		s.agree(5*time.Second, s.a, s.founder)
		assert.Equal(t, "a", s.founder.adminNames())
		s.a.remove("host")

		for _, m := range []*machine{s.second, s.b} {
			require.NoError(t, m.appeal())
			m.resume()
			m.reaches(s.a, 3*time.Second)
		}
		assert.Equal(t, addr, s.b.addr())
		s.founder.ousted()
		assert.ErrorIs(t, s.founder.appeal(), rendezvous.ErrRemoved)
	})
}

func TestAMemberWhoseRemovalIsUndoneComesBack(t *testing.T) {
	eachMode(t, func(w *world, opts store.Hosting) {
		s := w.team(opts)
		theft := time.Now().Truncate(time.Second)
		s.second.remove("b")
		s.b.ousted()
		s.agree(time.Second, s.founder, s.second)
		start := time.Now()
		require.ErrorIs(w, s.b.appeal(), rendezvous.ErrRemoved)
		assert.Less(w, time.Since(start), 2*time.Second, "a refusal ends the wait")
		assert.Zero(w, s.b.site.Sockets())

		s.founder.revokes("second", theft)
		time.Sleep(time.Second)
		require.NoError(w, s.b.appeal())
		prefs, err := s.b.cfg.Store.Prefs()
		require.NoError(w, err)
		assert.Zero(w, prefs.Removed)
		s.b.resume()
		s.b.reaches(s.a, 20*time.Second)
		time.Sleep(time.Minute)
		assert.False(w, s.b.outdated())
	})
}

func TestAMemberWhoseRemoverIsRevokedComesBack(t *testing.T) {
	withTeam(t, func(s *team) {
		s.founder.down()
		s.second.remove("b")
		s.b.ousted()
		s.founder.resume()
		s.founder.revokes("second", time.Time{}) // before it can know
		s.agree(5*time.Second, s.founder, s.a)

		heal := s.isolate(s.b, s.founder, s.second, s.a)
		require.ErrorIs(t, s.b.appeal(), rendezvous.ErrRemoved, "nobody answers")
		heal()
		require.NoError(t, s.b.appeal())
		s.b.resume()
		s.b.reaches(s.a, 3*time.Second)
	})
}

func TestAppealsSlowToAnHourAndEnd(t *testing.T) {
	pauses := slices.Collect(AppealPauses())
	var total time.Duration
	for _, pause := range pauses {
		total += pause
	}
	assert.Less(t, pauses[0], 4*time.Second)
	assert.Less(t, slices.Max(pauses), time.Hour)
	assert.GreaterOrEqual(t, slices.Min(pauses[10:]), 30*time.Minute)
	assert.InDelta(t, 30*24, total.Hours(), 1)
}

func TestMembersPassOnAChainThatAServerWithholds(t *testing.T) {
	simulate(t, func(w *world) {
		server := w.liar()
		host, a, b := w.twoHomes(store.Hosting{Rendezvous: []string{server.locator}})
		second := w.machine("second", simnet.Home).mustJoin(host.invite(1, time.Hour))
		host.signs(func(r *roster.Roster, key identity.Key) (*roster.Roster, error) { return r.Raise(key, time.Now()) })
		host.grants(second, roster.RoleFull)
		w.agree(5*time.Second, host, second, a)
		a.reaches(second, 5*time.Second)
		time.Sleep(time.Second)
		a.down()
		b.down()
		without := host.Roster.Current()
		host.down()
		second.remove("b")
		without, err := without.Rename(host.storedKey(), without.Host().ID, "renamed", time.Now())
		require.NoError(w, err)

		a.resume()
		a.reaches(second, 5*time.Second)
		w.within(time.Second, "the first link brings it", func() bool { return !a.lists("b") })
		time.Sleep(time.Second) // until a has told the server
		server.push(a, without.Since(roster.Head{}))
		assert.True(w, a.lists("renamed"), "the chain that it did pass on counts")
		assert.False(w, a.lists("b"), "and the one that it left out stays")
	})
}

func (m *machine) storedKey() identity.Key {
	key, _, _, err := m.cfg.Store.Membership()
	require.NoError(m.w, err)
	return key
}

func TestAJoinerIsNotLedIntoAStolenFoundersFork(t *testing.T) {
	withTeam(t, func(s *team) {
		thief := s.founder.copyDisk("thief")
		s.founder.down()
		s.second.revokes("host", time.Time{})
		inv := s.second.invite(1, time.Hour)
		terms, _ := s.second.Roster.Current().Invite(inv.Key())
		for _, m := range []*machine{s.second, s.a, s.b} {
			m.down()
		}
		// The thief fills the restarted server with a roster that lists the invite too.
		require.NoError(t, s.server.Close())
		s.serve(s.serverSite, s.serverKey)
		thief.resume()
		thief.signs(func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
			return r.AddInvite(key, roster.Invite{Key: terms.Key, Uses: 1, Expires: terms.Expires}, time.Now())
		})
		time.Sleep(2 * time.Second)

		c := s.machine("c", simnet.Home)
		require.ErrorContains(t, c.tryJoin(inv), "forked")
		c.requireUntouched()

		s.second.resume()
		s.agree(5*time.Second, s.second, thief)
		c.mustJoin(inv)
		assert.Equal(t, "second", c.adminNames())
	})
}

func TestAnAdminUndoesWhatACopyOfItsOwnKeyRemoved(t *testing.T) {
	withTeam(t, func(s *team) {
		theft, thief := time.Now().Truncate(time.Second), s.founder.copyDisk("thief")
		s.founder.down()
		thief.resume()
		thief.remove("b")
		s.b.ousted()
		thief.down()
		s.founder.resume()
		s.agree(5*time.Second, s.founder, s.a)

		s.founder.signs(func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
			return r.Recover(key, s.recovery, theft, time.Now())
		})
		time.Sleep(time.Second)
		require.True(t, s.founder.lists("b"), "its log shows that it removed b itself")
		require.NoError(t, s.b.appeal())
	})
}
