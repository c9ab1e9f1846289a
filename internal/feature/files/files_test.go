package files

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
	"tunneld/internal/feature/stream"
	"tunneld/internal/testing/rig"
	"tunneld/internal/wire/pb"
	"tunneld/mux"
	"tunneld/policy"
)

func start(m *rig.Member) *Service {
	return Start(&stream.Streams{Roster: m.Roster, Mux: m.Mux, Tasks: m.Tasks}, rig.Admitter(func(policy.Service) bool { return true }))
}

func TestASenderMeetsOnlyAReceiverThatWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := rig.New(t)
		from, to := start(s.Join("a")), start(s.Host)
		_, _, err := from.Send(t.Context(), api.SendRequest{Peer: "host"})
		require.ErrorContains(t, err, "nobody is running")

		received := make(chan api.Partner)
		go func() {
			_, sender, err := to.Receive(t.Context(), Account{Name: "bob"}, api.ReceiveRequest{})
			assert.NoError(t, err)
			received <- sender
		}()
		synctest.Wait()
		_, receiver, err := from.Send(t.Context(), api.SendRequest{Peer: "host"})
		require.NoError(t, err)
		assert.Equal(t, "bob", receiver.User)
		assert.Equal(t, "a", (<-received).Peer)
	})
}

// FuzzTickets shows that a files stream spends only a ticket that its own sender holds.
func FuzzTickets(f *testing.F) {
	s := rig.New(f)
	a, service := s.Join("a"), start(s.Host)
	held := ticket{s.Host.ID, "another member's"}
	f.Add(rig.Frame(f, &pb.StreamRequest{Ticket: []byte(held.text), User: "bob"}))
	f.Fuzz(func(t *testing.T, input []byte) {
		service.tickets.issue(held, new(halfTransfer))
		files, err := a.Mux.Open(t.Context(), s.Host.ID, filesHeader)
		require.NoError(t, err)
		defer files.Close()
		_, _ = files.Write(input) // it may be refused half way
		if err = files.Finish(); rig.Unframe(input, new(pb.StreamRequest)) {
			require.Equal(t, mux.CodeProtocol, rig.Code(err))
		}
		require.NotNil(t, service.tickets.redeem(held))
	})
}
