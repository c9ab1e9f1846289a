package rendezvous

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/session/roster"
	"tunneld/internal/wire/pb"
)

func TestAMemberBelowTheLevelIsRefusedInWordsThatItHas(t *testing.T) {
	simulateWith(t, 0, func(w *world) {
		key := w.admit(identity.NewKey())
		host, member := w.host(), w.member(key)
		assert.EqualValues(w, roster.MaxLevel, member.Level())
		w.change(w.roster.Raise(w.hostKey, time.Now()))
		w.publish(host)

		for level, want := range map[uint32]Refusal{0: errBadRequest, 1: errTooOld} {
			request := &pb.Registration{Session: w.session[:], Head: encodeHead(w.roster), Level: level}
			_, err := member.ask(w.Context(), &pb.RendezvousRequest{Kind: &pb.RendezvousRequest_JoinSession{JoinSession: request}})
			require.ErrorIs(w, err, want)
		}
	})
}
