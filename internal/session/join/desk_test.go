package join

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/session/invite"
	"tunneld/internal/session/roster"
	"tunneld/internal/testing/rig"
	"tunneld/internal/wire/pb"
)

// visit opens a join stream from a machine of its own, and reads the terms.
func visit(t *testing.T, session *rig.Session) joinStream {
	stream, err := session.Join("visitor").Mux.Open(t.Context(), session.Host.ID, Header)
	require.NoError(t, err)
	s := newJoinStream(stream, maxWelcome)
	_, err = s.answer()
	require.NoError(t, err)
	return s
}

// openDesk returns a session whose host fails the test if it admits anyone.
func openDesk(t *testing.T) *rig.Session {
	session := rig.New(t)
	session.Host.Mux.Handle(Header, (&Desk{Roster: session.Host.Roster, Log: session.Host.Log, Admit: func(roster.Joiner) error {
		t.Error("a machine was admitted")
		return nil
	}}).Serve)
	return session
}

func TestAnOversizedPetitionIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := visit(t, openDesk(t))
		require.NoError(t, s.send(&pb.JoinStep{Step: &pb.JoinStep_Request{Request: &pb.JoinPetition{Proof: make([]byte, maxPetition)}}}))
		_, err := s.next()
		assert.Error(t, err, "not even a refusal")
	})
}

func TestAProofIsGoodForOneLink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		session := openDesk(t)
		inv := invite.New(session.Host.ID, nil, nil)
		exporter, err := visit(t, session).Exporter(joinExporter)
		require.NoError(t, err)

		thief, key := visit(t, session), inv.Key()
		petition := &pb.JoinPetition{Invite: key[:], Proof: inv.Prove(exporter[:]), Name: "thief"}
		require.NoError(t, thief.send(&pb.JoinStep{Step: &pb.JoinStep_Request{Request: petition}}))
		_, err = thief.answer()
		require.ErrorContains(t, err, invite.ErrUnproven.Error())
	})
}
