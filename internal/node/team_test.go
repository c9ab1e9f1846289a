package node

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/session/authority"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
	"tunneld/internal/testing/simnet"
	"tunneld/rendezvous"
)

// A team is a level 2 session with a recovery key. The founder and second are its admins.
type team struct {
	*world
	founder, second, a, b *machine
	recovery              identity.Key

	server     *rendezvous.Server // nil unless withTeam made it
	serverSite *simnet.Host
	serverKey  identity.Key
}

// withTeam runs a scenario in a team that has an outside server.
func withTeam(t *testing.T, scenario func(s *team)) {
	simulate(t, func(w *world) {
		site, key := w.net.Host("server", simnet.Public), identity.NewKey()
		server, locator := w.serve(site, key)
		s := w.team(store.Hosting{Rendezvous: []string{locator}})
		s.server, s.serverSite, s.serverKey = server, site, key
		scenario(s)
	})
}

func (w *world) team(opts store.Hosting) *team {
	s := &team{world: w, recovery: identity.NewKey()}
	s.founder, s.a, s.b = w.twoHomes(opts)
	s.second = w.machine("second", simnet.Public).mustJoin(s.founder.invite(1, time.Hour))
	s.founder.signs(func(r *roster.Roster, key identity.Key) (*roster.Roster, error) { return r.Raise(key, time.Now()) })
	s.founder.signs(func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
		return r.SetRecoveryKey(key, key, s.recovery.ID(), time.Now())
	})
	s.founder.grants(s.second, roster.RoleFull)
	s.agree(5*time.Second, s.founder, s.second, s.a, s.b)
	return s
}

func (m *machine) signs(edit authority.Edit) {
	m.w.Helper()
	require.NoError(m.w, m.Authority.Change("test", edit))
}

func (m *machine) grants(to *machine, role roster.Role) {
	m.signs(func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
		return r.AddAdmin(key, to.id(), role, time.Now())
	})
}

func (m *machine) revokes(admin string, undoSince time.Time) {
	m.signs(authority.OfMember(admin, func(r *roster.Roster, key identity.Key, admin roster.Member) (*roster.Roster, error) {
		return r.RemoveAdmin(key, admin.ID, undoSince, time.Now())
	}))
}

// recovers uses the recovery key on a machine that may have been removed, and brings it up.
func (m *machine) recovers(recovery identity.Key, undoSince time.Time) {
	m.down()
	key, r, _, err := m.cfg.Store.Membership()
	require.NoError(m.w, err)
	r, err = r.Recover(key, recovery, undoSince, time.Now())
	require.NoError(m.w, err)
	require.NoError(m.w, m.cfg.Store.SaveRoster(r))
	m.resume()
}

// agree requires that the machines come to have one roster.
func (w *world) agree(limit time.Duration, machines ...*machine) {
	w.Helper()
	w.within(limit, "one roster", func() bool {
		return !slices.ContainsFunc(machines, func(m *machine) bool {
			return !m.Roster.Current().Head().Equal(machines[0].Roster.Current().Head())
		})
	})
}

// ousted waits until m knows of its removal, and takes it down as its daemon would.
func (m *machine) ousted() {
	m.w.Helper()
	m.w.within(5*time.Second, m.name+" is told", m.outdated)
	m.down()
}

// copyDisk returns a machine that is down, with m's key and roster.
func (m *machine) copyDisk(name string) *machine {
	twin := m.w.machine(name, simnet.Public)
	prefs, err := m.cfg.Store.Prefs()
	require.NoError(m.w, err)
	require.NoError(m.w, twin.cfg.Store.SaveMembership(m.key, m.Roster.Current()))
	require.NoError(m.w, twin.cfg.Store.SetPrefs(prefs))
	return twin
}

func (m *machine) adminNames() string { return m.Roster.Current().AdminNames(roster.RoleAdmit) }
