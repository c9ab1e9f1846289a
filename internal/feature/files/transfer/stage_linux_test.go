package transfer

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTwoReceiversDoNotShareAPart(t *testing.T) {
	first, second, dir := filepath.Join(t.TempDir(), "file"), filepath.Join(t.TempDir(), "file"), newInbox(t)
	require.NoError(t, os.WriteFile(first, []byte("first"), 0o644))
	require.NoError(t, os.WriteFile(second, []byte("other"), 0o644))
	var refusal error
	_, sendErr, receiveErr := run(t, dir, maxBytes, func(so Totals) {
		if so.Done == so.Bytes {
			_, refusal, _ = run(t, dir, maxBytes, quiet, second)
		}
	}, first)
	require.ErrorContains(t, refusal, "another `tunneld receive`")
	require.NoError(t, sendErr)
	require.NoError(t, receiveErr)
	got, _ := dir.ReadFile("file")
	assert.Equal(t, "first", string(got))
}

func TestAFileWithoutASizeIsNotSentEmpty(t *testing.T) {
	_, err := Scan([]string{"/proc/self/status"})
	assert.ErrorContains(t, err, "has content but no size")
}
