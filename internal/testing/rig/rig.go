// Package rig gives the test of a feature the little that it needs, with no node:
// a roster, links between its members, and conversations.
package rig

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/base/task"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
	"tunneld/mux"
)

// A Session is members whose ledgers all take each change at once, and whose links
// lose nothing.
type Session struct {
	t      testing.TB
	Host   *Member
	invite identity.ID

	mu      sync.Mutex
	members map[identity.ID]*Member
}

// A Member has what a feature may ask for.
type Member struct {
	Key    identity.Key
	ID     identity.ID
	Roster *ledger.Ledger
	Mux    *mux.Mux
	Tasks  *task.Group
	Log    *slog.Logger

	session *Session
}

// New returns a session with no servers, whose only member is "host".
func New(t testing.TB) *Session {
	key := identity.NewKey()
	s := &Session{t: t, invite: identity.NewKey().ID(), members: map[identity.ID]*Member{}}
	r, err := roster.Create(key, roster.Founding{Name: "host", Range4: netip.MustParsePrefix("10.201.0.0/16")})
	require.NoError(t, err)
	r, err = r.AddInvite(key, roster.Invite{Key: s.invite, Uses: roster.MaxMembers}, time.Now())
	require.NoError(t, err)
	s.Host = s.add(key, r)
	return s
}

// Join admits a member.
func (s *Session) Join(name string) *Member {
	key := identity.NewKey()
	s.Must(func(r *roster.Roster, host identity.Key) (*roster.Roster, error) {
		r, _, err := r.Admit(host, key.ID(), name, s.invite, time.Now())
		return r, err
	})
	return s.add(key, s.Host.Roster.Current())
}

func (s *Session) add(key identity.Key, r *roster.Roster) *Member {
	m := &Member{
		Key: key, ID: key.ID(), Roster: ledger.New(key, r.Host().ID, nil),
		Tasks: task.NewGroup(context.Background()), Log: slog.New(slog.DiscardHandler), session: s,
	}
	require.NoError(s.t, m.Roster.Change(func(*roster.Roster) (*roster.Roster, error) { return r, nil }))
	var err error
	m.Mux, err = mux.New(mux.Config{Key: key, Session: r.Session(), Network: network{m}})
	require.NoError(s.t, err)
	s.t.Cleanup(func() {
		m.Tasks.Stop()
		m.Mux.Close()
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	s.members[m.ID] = m
	return m
}

// Change has the host sign an edit, which makes a Session an authority.Signer.
func (s *Session) Change(_ string, edit func(*roster.Roster, identity.Key) (*roster.Roster, error)) error {
	err := s.Host.Roster.Change(func(r *roster.Roster) (*roster.Roster, error) { return edit(r, s.Host.Key) })
	s.mu.Lock()
	members := slices.Collect(maps.Values(s.members))
	s.mu.Unlock()
	for _, m := range members {
		err = errors.Join(err, m.Roster.Apply(s.Host.Roster.Current().Since(m.Roster.Current().Head())))
	}
	return err
}

// Must is a Change that has to succeed.
func (s *Session) Must(edit func(*roster.Roster, identity.Key) (*roster.Roster, error)) {
	s.t.Helper()
	require.NoError(s.t, s.Change("", edit))
}

// Store returns a new, empty store.
func (m *Member) Store() *store.Store {
	disk, err := store.Open(m.session.t.TempDir())
	require.NoError(m.session.t, err)
	m.session.t.Cleanup(func() {
		m.Tasks.Stop()
		disk.Close()
	})
	return disk
}

type network struct{ from *Member }

func (network) Hold(identity.ID) (release func()) { return func() {} }

func (n network) Send(peer identity.ID, datagrams [][]byte) {
	s := n.from.session
	s.mu.Lock()
	to := s.members[peer]
	s.mu.Unlock()
	if to != nil {
		to.Mux.Deliver(n.from.ID, datagrams)
	}
}
