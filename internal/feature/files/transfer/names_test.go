//go:build unix

package transfer

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOddNamesArriveUnderPlainOnes(t *testing.T) {
	long := strings.Repeat("n", MaxName-1)
	arrivesAs := map[string]string{
		"Icon\r": "Icon_", "plain": "plain", "a\tb/\x1b[2J": "a_b/_[2J",
		"x_": "x_", "x\n": "x_~2", "x\r": "x_~3",
		long + "_": long + "_", long + "\n": long[1:] + "~2",
	}
	top, dir := filepath.Join(t.TempDir(), "top\u0085"), newInbox(t)
	require.NoError(t, os.MkdirAll(top+"/a\tb", 0o755))
	for name := range arrivesAs {
		require.NoError(t, os.WriteFile(top+"/"+name, []byte(name), 0o644))
	}
	_, sendErr, receiveErr := run(t, dir, maxBytes, quiet, top)
	require.NoError(t, sendErr)
	require.NoError(t, receiveErr)
	for name, as := range arrivesAs {
		got, err := dir.ReadFile("top_/" + as)
		require.NoError(t, err)
		assert.Equal(t, name, string(got))
	}

	source, err := Scan([]string{top})
	require.NoError(t, err)
	assert.Len(t, source.Renamed, 7)
	assert.Contains(t, source.Renamed, Renaming{top + "/Icon\r", "top_/Icon_"})
}

func FuzzSendable(f *testing.F) {
	f.Add("a\n", "a_")
	f.Add(strings.Repeat("é", MaxName), "\xff\x00")
	f.Fuzz(func(t *testing.T, a, b string) {
		names := sendable([]string{a, b})
		assert.True(t, a == b || names[0] != names[1])
		assert.LessOrEqual(t, len(names[0]), MaxName)
		assert.NotRegexp(t, control, names[0])
	})
}
