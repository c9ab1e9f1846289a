package stream

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/testing/rig"
	"tunneld/internal/wire/pb"
	"tunneld/mux"
)

func TestAnOversizedGreetingIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		session, header := rig.New(t), mux.Header{Kind: mux.Duplex, Method: "test", Version: 1}
		session.Host.Mux.Handle(header, func(s *mux.Stream) { assert.Error(t, ReadGreeting(t.Context(), s, new(pb.StreamRequest))) })
		s, err := session.Join("a").Mux.Open(t.Context(), session.Host.ID, header)
		require.NoError(t, err)
		require.NoError(t, SendGreeting(s, &pb.StreamRequest{Port: 1, Ticket: make([]byte, maxGreeting)}))
		_, err = s.Next()
		assert.ErrorContains(t, err, "at most")
	})
}
