package resolver

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyASoundBackupIsRestored(t *testing.T) {
	s := tempSystem(t)
	require.NoError(t, os.WriteFile(s.file.path, []byte(dhcp), 0o600))
	enlist(t, s)
	require.NoError(t, os.WriteFile(s.file.path, []byte(blockStart), 0o600))
	good := "# tunneld: CRC-32 of the rest: 0445803d\n" + dhcp
	requireText := func(path, want string) {
		got, err := os.ReadFile(path)
		require.NoError(t, err)
		require.Equal(t, want, string(got))
	}
	requireText(s.file.backup, good)

	for _, damaged := range []string{"", good[:len(good)-1], strings.Repeat("\x00", len(good)), strings.Replace(good, "192", "193", 1)} {
		require.NoError(t, os.WriteFile(s.file.backup, []byte(damaged), 0o600))
		assert.ErrorContains(t, s.Restore(), s.file.backup+" is damaged")
		requireText(s.file.backup, damaged)
		requireText(s.file.path, blockStart)
	}
	require.NoError(t, os.WriteFile(s.file.backup, []byte(good), 0o600))
	require.NoError(t, s.Restore())
	requireText(s.file.path, dhcp)
}
