package events

import (
	"context"
	"iter"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
	"tunneld/internal/session/ledger"
)

// flapping returns a hub whose one peer comes or goes at each look.
func flapping(looks *atomic.Int32) *Hub {
	return &Hub{
		Roster: func() (ledger.View, <-chan struct{}) { return nil, nil },
		Status: func(context.Context) (api.Status, error) {
			return api.Status{State: api.StateUp, Peers: []api.Peer{{Online: looks.Add(1)%2 == 0}}}, nil
		},
	}
}

func TestASlowReaderIsToldAndHoldsUpNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var looks atomic.Int32
		hub := flapping(&looks)
		slow, stop := iter.Pull2(hub.Follow(t.Context()))
		defer stop()
		first, err, _ := slow()
		require.NoError(t, err)
		assert.Equal(t, api.EventState, first.Kind)

		var quick []api.LiveEvent
		for event, err := range hub.Follow(t.Context()) {
			require.NoError(t, err)
			if quick = append(quick, event); len(quick) > 2*maxBehind {
				break
			}
		}
		assert.Equal(t, first, quick[0], "a later reader begins with the state too")

		for _, want := range quick[1 : 1+maxBehind] {
			got, err, _ := slow()
			require.NoError(t, err)
			require.Equal(t, want, got)
		}
		_, err, _ = slow()
		assert.Equal(t, api.CodeLost, api.CodeOf(err))
	})
}

func TestNothingIsWatchedWithoutAReader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var looks atomic.Int32
		for _, err := range flapping(&looks).Follow(t.Context()) {
			require.NoError(t, err)
			break
		}
		time.Sleep(time.Minute)
		assert.EqualValues(t, 1, looks.Load())
	})
}
