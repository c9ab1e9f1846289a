package join

import (
	"bytes"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protodelim"

	"tunneld/internal/session/invite"
	"tunneld/internal/session/roster"
	"tunneld/internal/testing/rig"
	"tunneld/internal/wire/pb"
)

// FuzzPetition has a visitor with no invite say anything to the desk.
func FuzzPetition(f *testing.F) {
	s := rig.New(f)
	visitor, key := s.Join("visitor"), invite.New(s.Host.ID, nil, nil).Key()
	var admitted atomic.Bool
	s.Host.Mux.Handle(Header, (&Desk{Roster: s.Host.Roster, Log: s.Host.Log, Admit: func(roster.Joiner) error {
		admitted.Store(true)
		return nil
	}}).Serve)
	var seed bytes.Buffer
	_, err := protodelim.MarshalTo(&seed, &pb.JoinStep{Step: &pb.JoinStep_Request{Request: &pb.JoinPetition{Invite: key[:], Proof: make([]byte, 64), Name: "bob"}}})
	require.NoError(f, err)
	f.Add(seed.Bytes())
	f.Fuzz(func(t *testing.T, input []byte) {
		output, _ := visitor.Ask(s.Host, Header, input)
		require.False(t, admitted.Load())
		refused := false
		for answers, step := bytes.NewReader(output), new(pb.JoinStep); protodelim.UnmarshalFrom(answers, step) == nil; {
			require.Nil(t, step.GetWelcome())
			refused = step.GetRefusal() != nil
		}
		unreadable := protodelim.UnmarshalOptions{MaxSize: maxPetition}.UnmarshalFrom(bytes.NewReader(input), new(pb.JoinStep))
		require.Equal(t, unreadable == nil, refused)
	})
}
