package sim

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/cryptotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/node"
	"tunneld/internal/session/invite"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
	"tunneld/internal/testing/simnet"
	"tunneld/rendezvous"
)

var adminSeeds = flag.Uint64("admin-seeds", 40, "how many seeds to run with several admins")

const (
	adminSteps = 24
	// agreeWithin outlasts the minute for which a server's client shuns a roster that it refused.
	agreeWithin = 90 * time.Second
)

func TestAdminSeeds(t *testing.T) {
	economize(t)
	total := tally{}
	for seed := *firstSeed; seed < *firstSeed+*adminSeeds; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			cryptotest.SetGlobalRandom(t, seed)
			synctest.Test(t, func(t *testing.T) { newTeam(t, seed, total).run() })
		})
	}
	for _, name := range slices.Sorted(maps.Keys(total)) {
		t.Logf("%8d %s", total[name], name)
	}
}

// A team is a world with several admins and no traffic. Those whom its admins admit
// are only keys, which keeps a seed cheap.
type team struct {
	*world
	recovery identity.Key
	// keeper is the full admin that is never stolen, and victim the one that may be.
	keeper, victim *machine
	plain          *machine        // no admin
	invites        []invite.Invite // the keeper's, for an admit-only admin to redeem
	thief          *thief          // nil until the theft
	book           book
}

func newTeam(t *testing.T, seed uint64, total tally) *team {
	w := &world{T: t, timeline: &timeline{start: time.Now()}, rand: rand.New(rand.NewPCG(seed, 2)), net: simnet.New(seed), mode: outside, total: total}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("seed %d failed; replay it with\n\tgo test ./internal/testing/sim -run AdminSeeds -seed %d -admin-seeds 1 -count 10 -failfast\n%s", seed, seed, w.timeline)
		}
	})
	w.count("seeds")
	s := &team{world: w, recovery: identity.NewKey()}
	var locators []string
	for range pick(w, 1, 1, 2) {
		locators = append(locators, w.newServer().locator())
	}
	w.host = w.newMachine(simnet.Public)
	require.NoError(w, w.host.start(func(cfg node.Config) (*node.Node, error) {
		return node.Host(w.Context(), cfg, w.host.name, store.Hosting{Rendezvous: locators})
	}))
	w.invite = s.issue(w.host, 3)
	for range 3 {
		require.NoError(w, w.newMachine(pick(w, simnet.Public, simnet.Home)).join())
	}
	s.appoint()
	return s
}

// appoint makes two full admins, and a third of either kind.
func (s *team) appoint() {
	require.NoError(s, s.host.node.Authority.Change("admins add", func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
		r, err := r.Raise(key, time.Now())
		require.NoError(s, err)
		for i, role := range []roster.Role{roster.RoleFull, pick(s.world, roster.RoleFull, roster.RoleAdmit)} {
			r, err = r.AddAdmin(key, s.machines[1+i].id(), role, time.Now())
			require.NoError(s, err)
		}
		return r.SetRecoveryKey(key, key, s.recovery.ID(), time.Now())
	}))
	keeper := s.rand.IntN(2)
	s.keeper, s.victim, s.plain = s.machines[keeper], s.machines[1-keeper], s.machines[3]
	for _, m := range s.machines {
		s.book.founded(*m.self.Load(), s.host.stored().Role(m.id()))
	}
	s.settle()
	for range 3 {
		s.invites = append(s.invites, s.issue(s.keeper, 1))
	}
}

func (s *team) issue(maker *machine, uses int) invite.Invite {
	issued, err := maker.node.Authority.Invite(roster.Invite{Uses: uses, Expires: time.Now().Add(24 * time.Hour)})
	require.NoError(s, err)
	return issued.Secret
}

func (s *team) run() {
	for range adminSteps {
		step := pick(s.world, adminFaults...)
		if what := step.strike(s); what != "" {
			s.note("STEP", "%s: %s", step.name, what)
			s.count(step.name)
			time.Sleep(s.between(0, pick(s.world, 20*time.Millisecond, 200*time.Millisecond, 2*time.Second)))
			s.superviseAll()
		}
	}
	if s.thief != nil && !s.thief.revoked {
		s.note("STEP", "revocations: %s", s.revoke())
		s.count("revocations")
	}
	s.mendNetwork()
	if s.thief != nil && s.thief.struckBack || s.oneIn(8) {
		time.Sleep(s.between(0, 2*time.Second))
		s.recoverSession()
	}
	s.settle()
	for _, fault := range s.book.judge(s.keeper.stored()) {
		s.fail("%s", fault)
	}
}

func (m *machine) id() identity.ID { return m.self.Load().ID }

// honest returns the machines that their owners still have.
func (s *team) honest() []*machine {
	return s.those(func(m *machine) bool { return s.thief == nil || m != s.victim })
}

func (s *team) mendNetwork() string {
	s.note("HEAL", "")
	s.net.SetLoss(0)
	for _, cut := range s.cuts {
		s.net.Heal(cut[0], cut[1])
	}
	s.cuts = nil
	for _, server := range s.servers {
		if server.running == nil {
			server.start()
		}
	}
	return "all"
}

// superviseAll takes down the nodes that know of their removal, as their daemons would.
func (s *team) superviseAll() {
	for _, m := range s.those((*machine).up) {
		select {
		case <-m.node.Standing.Outdated():
			s.note(m.name, "is outdated")
			m.stop()
		default:
		}
	}
}

// revive starts a machine that is down, after an appeal if it was removed.
func (s *team) revive(m *machine) {
	if m.up() {
		return
	}
	err := m.start(func(cfg node.Config) (*node.Node, error) {
		prefs, err := m.disk.Prefs()
		require.NoError(s, err)
		if prefs.Removed == m.id() || !m.stored().Has(m.id()) {
			if err := node.Appeal(s.Context(), cfg); err != nil {
				return nil, err
			}
			s.count("removed machines that came back")
		}
		return node.Resume(cfg)
	})
	if !errors.Is(err, rendezvous.ErrRemoved) {
		require.NoError(s, err)
	}
}

// settle requires that every honest member comes up, and has the keeper's roster.
func (s *team) settle() {
	start := time.Now()
	for pause := 100 * time.Millisecond; ; pause = min(2*pause, 5*time.Second) {
		members := slices.DeleteFunc(s.honest(), func(m *machine) bool { return !s.book.isMember(m.id()) })
		for _, m := range members {
			s.revive(m)
		}
		time.Sleep(pause)
		s.superviseAll()
		differs := func(m *machine) bool { return !m.up() || !m.stored().Head().Equal(s.keeper.stored().Head()) }
		i := slices.IndexFunc(members, differs)
		if i < 0 {
			return
		}
		require.Less(s, time.Since(start), agreeWithin, "%s does not come to agree with %s", members[i].name, s.keeper.name)
	}
}
