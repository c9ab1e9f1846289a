package store

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
)

func TestAnExitNodeIsNotCarriedIntoTheNextMembership(t *testing.T) {
	s, r := hosting(t)
	chosen := Prefs{Up: true, ExitNode: identity.ID{1}}
	require.NoError(t, s.SetPrefs(chosen))
	require.NoError(t, s.SaveMembership(identity.NewKey(), r))
	assert.Equal(t, Prefs{Up: true}, must(s.Prefs()))

	require.NoError(t, s.SetPrefs(chosen))
	require.NoError(t, s.Forget())
	assert.Zero(t, must(s.Prefs()))
}
