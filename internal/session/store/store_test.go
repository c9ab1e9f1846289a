package store

import (
	"bytes"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"

	"tunneld/identity"
	"tunneld/internal/session/roster"
)

var hostKey = identity.KeyFromSeed(identity.Seed{1})

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func open(t *testing.T, dir string) *Store {
	s, err := Open(dir)
	require.NoError(t, err)
	s.db.NoSync = true
	t.Cleanup(func() { s.Close() })
	return s
}

func reopen(t *testing.T, s *Store) *Store {
	require.NoError(t, s.Close())
	return open(t, filepath.Dir(s.path))
}

func hosting(t *testing.T) (*Store, *roster.Roster) {
	s := open(t, t.TempDir())
	r := must(roster.Create(hostKey, roster.Founding{Range4: netip.MustParsePrefix("10.200.0.0/16")}))
	require.NoError(t, s.SaveMembership(hostKey, r))
	return s, r
}

func change(r *roster.Roster, n int) *roster.Roster {
	return must(r.Rename(hostKey, hostKey.ID(), fmt.Sprint("name-", n), time.Now()))
}

func requireRoster(t *testing.T, s *Store, want *roster.Roster) {
	key, r, ok, err := s.Membership()
	require.NoError(t, err)
	require.True(t, ok)
	require.Equal(t, hostKey.ID(), key.ID())
	require.Equal(t, want.Head(), r.Head())
}

func TestOpenIsPrivateAndExclusive(t *testing.T) {
	existing := t.TempDir()
	require.NoError(t, os.Chmod(existing, 0o755))
	for _, dir := range []string{existing, filepath.Join(t.TempDir(), "a", "b")} {
		s := open(t, dir)
		assert.EqualValues(t, 0o700, must(os.Stat(dir)).Mode().Perm())
		assert.EqualValues(t, 0o600, must(os.Stat(s.path)).Mode().Perm())
		assert.Len(t, must(os.ReadDir(dir)), 1)
		_, err := Open(dir)
		assert.ErrorIs(t, err, ErrLocked)
	}
}

func TestOpenAfterACrashWhileCreating(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, fileName+".new-1"), []byte("half"), 0o600))
	_, _, ok, err := open(t, dir).Membership()
	require.NoError(t, err)
	assert.False(t, ok)
}

func TestNewerStateIsRefused(t *testing.T) {
	s, _ := hosting(t)
	require.NoError(t, s.update(func(tx *bbolt.Tx) error { return meta.put(tx, versionKey, []byte("3")) }))
	require.NoError(t, s.Close())
	before := must(os.ReadFile(s.path))
	_, err := Open(filepath.Dir(s.path))
	assert.ErrorIs(t, err, ErrNewer)
	assert.ErrorContains(t, err, s.path)
	assert.Equal(t, before, must(os.ReadFile(s.path)))
}

// Damage is either refused, or in a page that holds nothing.
func TestDamagedStateIsRefusedAndLeftAlone(t *testing.T) {
	s, r := hosting(t)
	for n := range 30 {
		r = change(r, n)
		require.NoError(t, s.SaveRoster(r))
	}
	page := s.db.Info().PageSize
	require.NoError(t, s.Close())
	good, seed := must(os.ReadFile(s.path)), hostKey.Seed()

	cases := map[string][]byte{
		"empty": {}, "text": []byte("hello"), "junk": bytes.Repeat([]byte("junk"), 2*page),
		"cut off": good[:3*page], "another key": bytes.ReplaceAll(good, seed[:], make([]byte, len(seed))),
	}
	harmful := len(cases)
	for at := 2 * page; at < len(good); at += page {
		for _, fill := range []byte{0, 0xff} {
			damaged := bytes.Clone(good)
			copy(damaged[at:], bytes.Repeat([]byte{fill}, page))
			cases[fmt.Sprint("page ", at/page, " filled with ", fill)] = damaged
		}
	}
	refused := 0
	for name, damaged := range cases {
		dir := t.TempDir()
		path := filepath.Join(dir, fileName)
		require.NoError(t, os.WriteFile(path, damaged, 0o600))
		s, err := Open(dir)
		if err == nil {
			requireRoster(t, s, r)
			require.NoError(t, s.Close())
			continue
		}
		refused++
		assert.ErrorIs(t, err, ErrDamaged, name)
		assert.ErrorContains(t, err, path, name)
		assert.True(t, bytes.Equal(damaged, must(os.ReadFile(path))), name)
		_, err = Open(dir)
		assert.ErrorIs(t, err, ErrDamaged, "%s: no lock is left behind", name)
	}
	assert.Greater(t, refused, harmful)
}

func TestSaveRosterAppendsAndCompactsButKeepsAllHistory(t *testing.T) {
	const changes = roster.MaxHistory + 100
	s, r := hosting(t)
	first := r
	for n := range changes {
		r = change(r, n)
		require.NoError(t, s.SaveRoster(r))
	}
	require.NoError(t, s.SaveRoster(first))
	assert.ErrorIs(t, s.SaveRoster(must(first.Restore(hostKey, time.Now()))), roster.ErrDiverged)

	s = reopen(t, s)
	requireRoster(t, s, r)
	records := must(read(s, func(tx *bbolt.Tx) (int, error) { return tx.Bucket([]byte(updates)).Stats().KeyN, nil }))
	assert.Greater(t, records, 1)
	assert.Less(t, records, changes/2)

	events := must(s.History())
	require.Len(t, events, 1+changes)
	assert.Equal(t, roster.EventCreated, events[0].Kind)
	restored := open(t, t.TempDir())
	require.NoError(t, restored.SaveMembership(hostKey, r))
	require.NoError(t, restored.AddHistory(events))
	assert.Equal(t, events, must(restored.History()))
}

func TestARosterIsVerifiedOnceForEachChange(t *testing.T) {
	s, r := hosting(t)
	read := func() *roster.Roster {
		_, r, _, err := s.Membership()
		require.NoError(t, err)
		return r
	}
	first := read()
	assert.Same(t, first, read())
	r = change(r, 1)
	require.NoError(t, s.SaveRoster(r))
	requireRoster(t, s, r)
	second := read()
	assert.Same(t, second, read())
	require.NoError(t, s.Forget())
	assert.Nil(t, read())
}

func TestJoinKeyOutlivesARestartButNotForget(t *testing.T) {
	s := open(t, t.TempDir())
	key := must(s.JoinKey(identity.Session{1}))
	assert.NotEqual(t, key.ID(), must(s.JoinKey(identity.Session{2})).ID())
	s = reopen(t, s)
	assert.Equal(t, key.ID(), must(s.JoinKey(identity.Session{1})).ID())
	require.NoError(t, s.Forget())
	assert.NotEqual(t, key.ID(), must(s.JoinKey(identity.Session{1})).ID())
}

func TestForget(t *testing.T) {
	s, r := hosting(t)
	prefs := Prefs{Up: true, Host: &Hosting{Direct: true}}
	require.NoError(t, s.SetPrefs(prefs))
	require.NoError(t, s.SaveRecent(Recent{ID: identity.ID{1}}))
	assert.Equal(t, prefs, must(s.Prefs()))

	require.NoError(t, s.Forget())
	assert.Error(t, s.SaveRoster(change(r, 1)))
	s = reopen(t, s)
	_, _, ok, err := s.Membership()
	require.NoError(t, err)
	assert.False(t, ok)
	assert.Zero(t, must(s.Prefs()))
	assert.Empty(t, must(s.Recent()))
	assert.Empty(t, must(s.History()))
}

func TestRecentPeersAreBounded(t *testing.T) {
	s := open(t, t.TempDir())
	var peers []Recent
	for n := range MaxRecent + 1 {
		peers = append(peers, Recent{ID: identity.ID{byte(n), byte(n >> 8)}, Seen: time.Unix(int64(n), 0)})
	}
	require.NoError(t, s.SaveRecent(peers...))
	addr := func(port uint16) netip.AddrPort { return netip.AddrPortFrom(netip.IPv6Loopback(), port) }
	latest := peers[MaxRecent]
	for _, a := range []netip.AddrPort{addr(1), addr(2), addr(3), addr(4), addr(5), addr(3), {}} {
		latest.Addrs = []netip.AddrPort{a}
		require.NoError(t, s.SaveRecent(latest))
	}
	got := must(s.Recent())
	require.Len(t, got, MaxRecent)
	assert.Equal(t, []netip.AddrPort{addr(3), addr(5), addr(4), addr(2)}, got[0].Addrs)
	assert.Equal(t, peers[1].ID, got[MaxRecent-1].ID)
}

func TestDirectAddressesAreBounded(t *testing.T) {
	s := open(t, t.TempDir())
	require.NoError(t, s.update(func(tx *bbolt.Tx) error {
		for n := range MaxDirect {
			id := identity.ID{byte(n), byte(n >> 8)}
			require.NoError(t, putJSON(tx, direct, id[:], directAddrs{id, []string{"old:1"}}))
		}
		return nil
	}))
	known, another := identity.ID{1}, identity.ID{0, 0, 1}
	require.NoError(t, s.AddDirect(known, "new:1"))
	assert.Equal(t, []string{"new:1", "old:1"}, must(s.Direct())[known])
	assert.ErrorContains(t, s.AddDirect(another, "new:1"), "the most it can")
	require.NoError(t, s.ForgetPeer(known))
	assert.NoError(t, s.AddDirect(another, "new:1"))
}
