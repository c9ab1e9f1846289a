package status

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/testing/rig"
	"tunneld/internal/testing/rig/online"
	"tunneld/internal/testing/simnet"
)

func TestWithoutServersTheHostSaysWhoIsOnline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := rig.New(t)
		a, b := s.Join("a"), s.Join("b")
		var trouble error
		observer := Observer{Config{
			Roster: a.Roster, Transport: online.Transport(t, a, simnet.New(1).Host("a", simnet.Public)), Superseded: a.Roster.Superseded,
			Online: func(context.Context) (map[identity.ID]bool, error) { return map[identity.ID]bool{b.ID: true}, trouble },
		}}
		report := observer.Status(t.Context())
		require.Len(t, report.Peers, 2)
		for _, peer := range report.Peers {
			assert.Equal(t, peer.Name == "b", peer.Online, peer.Name)
		}
		assert.Empty(t, report.Notices)

		trouble = errors.New("no host")
		assert.Contains(t, fmt.Sprint(observer.Status(t.Context()).Notices), "The host is not connected")
	})
}

func TestFindPeerSaysWhomElseToName(t *testing.T) {
	s := rig.New(t)
	a := s.Join("a")
	found, err := FindPeer(s.Host.Roster, "A.tunnel.internal")
	require.NoError(t, err)
	assert.Equal(t, a.ID, found.ID)
	for text, want := range map[string]string{"host": "is this machine", "b": "the others are a"} {
		_, err := FindPeer(s.Host.Roster, text)
		assert.ErrorContains(t, err, want)
	}
}
