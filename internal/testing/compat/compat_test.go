package compat

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestFreezingCanOnlyAdd(t *testing.T) {
	path := filepath.Join(t.TempDir(), "facts")
	require.NoError(t, State.check(path, Facts{"b": true}, true))

	more := Facts{"a": true, "b": true}
	assert.ErrorContains(t, State.check(path, more, false), "make freeze")
	require.NoError(t, State.check(path, more, true))
	assert.NoError(t, State.check(path, more, false))

	for _, add := range []bool{false, true} {
		err := State.check(path, Facts{"a": true, "c": true}, add)
		assert.ErrorContains(t, err, string(State))
		assert.ErrorContains(t, err, "- b\n+ c\n")
	}
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, "a\nb\n", string(text))
}
