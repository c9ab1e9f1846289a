package node

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
	"tunneld/internal/session/authority"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
	"tunneld/internal/testing/simnet"
)

func TestAnotherAdminRedeemsAnInviteWhoseMakerIsOff(t *testing.T) {
	for name, role := range map[string]roster.Role{"full": roster.RoleFull, "admit-only": roster.RoleAdmit} {
		t.Run(name, func(t *testing.T) {
			withTeam(t, func(s *team) {
				s.founder.grants(s.a, role)
				inv := s.founder.inviteAs(roster.Invite{Tags: []string{"ci"}})
				s.agree(time.Second, s.founder, s.a)
				s.founder.crash()
				s.second.down()

				c := s.machine("c", simnet.Home).mustJoin(inv)
				c.reaches(s.b, 3*time.Second)
				joined, _ := s.b.Roster.Current().Member(c.id())
				assert.Equal(t, []string{"ci"}, joined.Tags)
				s.founder.resume()
				s.agree(10*time.Second, s.founder, s.a, s.b, c)
				terms, _ := s.founder.Roster.Current().Invite(inv.Key())
				assert.Equal(t, 1, terms.Used)
			})
		})
	}
}

func TestAnInviteWorksWithItsMakerOffWhereTheFounderIsTheWayIn(t *testing.T) {
	eachMode(t, func(w *world, opts store.Hosting) {
		s := w.team(opts)
		inv := s.second.invite(1, time.Hour)
		s.agree(time.Second, s.founder, s.second)
		s.second.down()
		w.machine("c", simnet.Home).mustJoin(inv).reaches(s.founder, 2*time.Second)
	})
}

// takeTurns has each admin make changes while the other is off.
func (s *team) takeTurns() {
	s.second.down()
	s.founder.remove("b")
	s.agree(5*time.Second, s.founder, s.a)
	time.Sleep(time.Second)
	s.founder.down()

	s.second.resume()
	_, err := s.second.Authority.RenameMember("a", "anna") // before it can know
	require.NoError(s, err)
	s.within(10*time.Second, "the second hears of the removal", func() bool { return !s.second.lists("b") })
	time.Sleep(time.Second)
	s.second.down()

	s.founder.resume()
	s.within(10*time.Second, "the founder hears of the name", func() bool { return s.founder.lists("anna") })
	assert.False(s, s.founder.lists("b"))
	s.agree(time.Second, s.founder, s.a)
}

func TestAdminsThatAreNeverOnTogetherAgreeThroughAServer(t *testing.T) {
	withTeam(t, func(s *team) {
		for _, admin := range []*machine{s.founder, s.second} {
			s.net.Cut(admin.site, s.a.site)
		}
		s.takeTurns()
	})
}

func TestAdminsThatAreNeverOnTogetherAgreeThroughMembers(t *testing.T) {
	simulate(t, func(w *world) {
		s := w.team(store.Hosting{Direct: true})
		s.a.reaches(s.second, 20*time.Second)
		time.Sleep(time.Second)
		s.takeTurns()
	})
}

func TestAnAdmitOnlyAdminSweeps(t *testing.T) {
	withTeam(t, func(s *team) {
		s.founder.grants(s.a, roster.RoleAdmit)
		inv := s.founder.inviteAs(roster.Invite{Ephemeral: true})
		s.agree(time.Second, s.founder, s.a)
		s.founder.down()
		s.second.down()
		gone, leaver := s.machine("gone", simnet.Home).mustJoin(inv), s.machine("leaver", simnet.Home).mustJoin(inv)
		s.machine("stays", simnet.Home).mustJoin(inv)
		gone.crash()

		assert.True(t, leaver.Standing.Leave(s.Context()))
		assert.False(t, s.b.Standing.Leave(s.Context()), "it may not remove a lasting member")
		time.Sleep(authority.EphemeralLife - time.Minute)
		assert.True(t, s.b.lists("gone"))
		s.within(3*time.Minute, "the absent one is swept", func() bool { return !s.b.lists("gone") })
		assert.False(t, s.b.lists("leaver"))
		assert.True(t, s.b.lists("stays") && s.b.lists("host") && s.b.lists("second"))
	})
}

func TestOffersAndLeavingWorkWithTheFounderOff(t *testing.T) {
	withTeam(t, func(s *team) {
		s.founder.crash()
		office := s.router(s.second, "office", officeRoute)
		s.within(2*time.Second, "the route carries", func() bool { return s.a.sendsBy(office, officeHost) })
		require.NoError(t, office.Routing.OfferRoutes(s.Context(), api.RouteRequest{Routes: []api.Destination{exitRoute}}))
		s.within(2*time.Second, "the next offer arrives", func() bool {
			m, _ := s.a.Roster.Current().Member(office.id())
			return m.Offered.Exit
		})

		require.True(t, s.b.Standing.Leave(s.Context()))
		s.within(time.Second, "others drop it", func() bool { return !s.a.lists("b") })
	})
}

func TestAnyMemberRefillsARestartedServer(t *testing.T) {
	withTeam(t, func(s *team) {
		inv := s.founder.invite(1, time.Hour)
		s.agree(time.Second, s.founder, s.second)
		s.second.revokes("host", time.Time{})
		s.agree(time.Second, s.second, s.a)
		s.b.down()
		s.founder.down()
		s.second.remove("b")
		fresh := s.second.invite(1, time.Hour)
		s.agree(time.Second, s.second, s.a)
		s.second.down()
		require.NoError(t, s.server.Close())
		s.serve(s.serverSite, s.serverKey)
		time.Sleep(time.Second)
		s.within(time.Minute, "a is back", func() bool { return s.a.Transport.Servers.Connected(s.serverKey.ID()) })
		s.a.down()

		s.b.resume()
		s.b.ousted()
		s.founder.resume()
		s.second.resume()
		s.agree(5*time.Second, s.founder, s.second)
		c := s.machine("c", simnet.Home)
		assert.ErrorContains(t, c.tryJoin(inv), "revoked")
		c.mustJoin(fresh)
	})
}

func TestACopiedAdminsTwoHistoriesAreMended(t *testing.T) {
	withTeam(t, func(s *team) {
		c := s.machine("c", simnet.Home).mustJoin(s.second.invite(1, time.Hour))
		s.agree(time.Second, s.founder, s.second, s.a, s.b)
		twin := s.second.copyDisk("twin")
		s.second.remove("b")
		s.agree(time.Second, s.founder, s.second, s.a)
		s.second.down()

		twin.site.BlockUDP(true)
		s.net.Cut(twin.site, s.serverSite)
		twin.resume()
		twin.remove(c.name)
		twin.site.BlockUDP(false)
		s.net.Heal(twin.site, s.serverSite)
		s.agree(30*time.Second, twin, s.founder, s.a)
		assert.False(t, s.a.lists("b") || s.a.lists("c"), "both removals hold")

		twin.down()
		s.second.resume()
		s.agree(30*time.Second, s.second, s.founder, s.a)
		s.machine("d", simnet.Home).mustJoin(s.second.invite(1, time.Hour)).reaches(s.a, 3*time.Second)
	})
}
