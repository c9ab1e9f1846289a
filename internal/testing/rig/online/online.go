// Package online gives a member of a rig a transport. It stands apart from rig so
// that the transport's own tests can use that.
package online

import (
	"testing"

	"github.com/stretchr/testify/require"

	"tunneld/internal/peer/transport"
	"tunneld/internal/testing/rig"
	"tunneld/internal/testing/simnet"
)

// Transport returns m's, alone on a simulated network.
func Transport(t testing.TB, m *rig.Member, network *simnet.Host) *transport.Transport {
	tr, err := transport.Open(transport.Config{Key: m.Key, Roster: m.Roster, Store: m.Store(), Network: network, Tasks: m.Tasks, Log: m.Log})
	require.NoError(t, err)
	t.Cleanup(func() {
		m.Tasks.Stop()
		tr.Close()
	})
	return tr
}
