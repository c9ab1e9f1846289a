package store

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"
)

// FuzzRecords stores a value under a good checksum, in each place that is read.
func FuzzRecords(f *testing.F) {
	f.Add(uint8(0), []byte(`{"up": true, "exposed": {"80": 8080}, "offered": {}, "settings": {"dns": false}}`))
	f.Add(uint8(4), []byte{0x0a, 0})
	f.Add(uint8(6), []byte(`{"addrs": ["192.0.2.1:1"], "seen": "2100-01-01T00:00:00Z"}`))
	places := []struct {
		bucket
		key []byte
	}{
		{meta, prefsKey}, {meta, seedKey}, {meta, sessionKey}, {meta, headKey},
		{updates, []byte{0xff}}, {history, []byte{0xff}}, {recent, []byte{0xff}}, {direct, []byte{0xff}},
	}
	f.Fuzz(func(t *testing.T, place uint8, value []byte) {
		s, want := hosting(t)
		at := places[int(place)%len(places)]
		require.NoError(t, s.db.Update(func(tx *bbolt.Tx) error { return at.put(tx, at.key, value) }))
		require.NoError(t, s.Close())
		s, err := Open(filepath.Dir(s.path))
		if err != nil {
			return
		}
		defer s.Close()
		_, _ = s.Prefs()
		_, _ = s.Recent()
		_, _ = s.Direct()
		if _, r, ok, err := s.Membership(); ok && err == nil {
			assert.Equal(t, want.Head(), r.Head())
		}
	})
}
