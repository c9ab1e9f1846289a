//go:build unix

package store

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAPlantedFolderIsRefused(t *testing.T) {
	shared := t.TempDir()
	own, link := filepath.Join(shared, "own"), filepath.Join(shared, "link")
	require.NoError(t, Claim(own))
	require.NoError(t, Claim(own))

	require.NoError(t, os.Symlink(own, link))
	require.ErrorContains(t, Claim(link), "not trusted")
	if os.Chown(own, os.Geteuid()+1, -1) == nil {
		require.ErrorContains(t, Claim(own), "not trusted")
	}
}
