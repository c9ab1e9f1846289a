//go:build unix

package main

import (
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheServerKeepsItsKey(t *testing.T) {
	folder, err := openServerFolder(filepath.Join(t.TempDir(), "state"))
	require.NoError(t, err)
	defer folder.close()
	_, err = openServerFolder(folder.dir)
	assert.ErrorContains(t, err, "already running")

	first, err := folder.key()
	require.NoError(t, err)
	second, err := folder.key()
	require.NoError(t, err)
	assert.Equal(t, first.ID(), second.ID())
	path := filepath.Join(folder.dir, serverKeyName)
	info, err := os.Stat(path)
	require.NoError(t, err)
	assert.EqualValues(t, 0o600, info.Mode())

	require.NoError(t, os.Truncate(path, 70))
	for range 2 {
		_, err = folder.key()
		assert.ErrorContains(t, err, "is damaged")
	}
}

func FuzzParseKey(f *testing.F) {
	// The first test vector of RFC 8032.
	const golden = "9d61b19deffd5a60ba844af492ec2cc44449c5697b326919703bac031cae7f60" +
		"d75a980182b10ab7d54bfed3c964073a0ee172f3daa62325af021a68f707511a"
	for text, want := range map[string]bool{golden: true, golden + "\r\n": true, "0" + golden[1:]: false, golden[:64]: false, "": false} {
		_, ok := parseKey(text)
		assert.Equal(f, want, ok, text)
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if key, ok := parseKey(text); ok {
			assert.Equal(t, strings.TrimSpace(text), formatKey(key))
		}
	})
}

func TestOwnHosts(t *testing.T) {
	private, public := netip.MustParsePrefix("192.168.1.2/24"), netip.MustParsePrefix("203.0.113.9/24")
	hosts, lanOnly := ownHosts([]netip.Prefix{private, public})
	assert.Equal(t, []string{"203.0.113.9", "192.168.1.2"}, hosts)
	assert.False(t, lanOnly)
	_, lanOnly = ownHosts([]netip.Prefix{private})
	assert.True(t, lanOnly)
}
