package store

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"

	"tunneld/identity"
)

var flipStride = flag.Int("flip-stride", 61, "TestAFlippedByteIsRefusedOrHarmless flips one byte in so many")

func contents(t *testing.T, s *Store) (all []byte) {
	require.NoError(t, s.view(func(tx *bbolt.Tx) error {
		return tx.ForEach(func(name []byte, b *bbolt.Bucket) error {
			return b.ForEach(func(key, value []byte) error {
				all = fmt.Appendf(all, "%s %x %x\n", name, key, value)
				return nil
			})
		})
	}))
	return all
}

func TestAFlippedByteIsRefusedOrHarmless(t *testing.T) {
	s, r := hosting(t)
	require.NoError(t, s.AddDirect(identity.ID{1}, "example.com:1"))
	require.NoError(t, s.SaveRoster(change(r, 1)))
	want, dir := contents(t, s), s.path[:len(s.path)-len(fileName)]
	var size int
	require.NoError(t, s.view(func(tx *bbolt.Tx) error { size = int(tx.Size()); return nil }))
	page := s.db.Info().PageSize
	require.NoError(t, s.Close())
	good := must(os.ReadFile(s.path))

	masks := []byte{0xff, 0x01, 0x02, 0x04, 0x80}
	flipped, refused := 0, 0
	for at := range size {
		if inHeader := at%page < headerSize+elementSize; !inHeader && at%*flipStride != 0 {
			continue
		}
		damaged := bytes.Clone(good)
		damaged[at] ^= masks[flipped%len(masks)]
		require.NoError(t, os.WriteFile(s.path, damaged, 0o600))
		flipped++
		opened, err := Open(dir)
		if err == nil {
			opened.db.NoSync = true
			require.Equal(t, want, contents(t, opened), "byte %d", at)
			require.NoError(t, opened.SetPrefs(Prefs{Up: true}), "byte %d", at)
			require.NoError(t, opened.Close())
			continue
		}
		refused++
		require.ErrorIs(t, err, ErrDamaged, "byte %d", at)
		require.ErrorContains(t, err, s.path)
		require.True(t, bytes.Equal(damaged, must(os.ReadFile(s.path))), "byte %d", at)
	}
	t.Logf("%d bytes flipped, %d refused", flipped, refused)
	assert.NotZero(t, refused)
}

func TestPeersSeenBeforeTheClockWentBackMakeRoom(t *testing.T) {
	s := open(t, t.TempDir())
	var peers []Recent
	for n := range MaxRecent {
		peers = append(peers, Recent{ID: identity.ID{1, byte(n)}, Seen: time.Now().AddDate(1, 0, 0)})
	}
	require.NoError(t, s.SaveRecent(peers...))
	require.NoError(t, s.SaveRecent(Recent{ID: identity.ID{2}, Seen: time.Now()}))
	assert.Equal(t, identity.ID{2}, must(s.Recent())[0].ID)
}
