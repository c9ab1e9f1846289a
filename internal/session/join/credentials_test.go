package join

import (
	"bytes"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protodelim"

	"tunneld/identity"
	"tunneld/internal/session/invite"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/internal/testing/rig"
	"tunneld/internal/wire/pb"
	"tunneld/mux"
)

// talk has a joiner with a token meet a machine that answers its petition with these bytes,
// and returns what more that machine hears.
func talk(t testing.TB, session *rig.Session, visitor, answerer *rig.Member, answer []byte) (heard *pb.JoinStep, err error) {
	done := make(chan struct{})
	answerer.Mux.Handle(Header, func(stream *mux.Stream) {
		defer close(done)
		s := newJoinStream(stream, 2*maxCredentials)
		_, _ = s.ask(&pb.JoinStep{Step: &pb.JoinStep_Terms{}})
		_, _ = s.Write(answer)
		_ = s.CloseWrite()
		heard, _ = s.next()
	})
	j := Joiner{
		Roster: ledger.New(visitor.Key, session.Host.ID, nil), Invite: invite.New(session.Host.ID, nil, nil),
		Credentials: Credentials{Token: "token"},
	}
	err = visitDesk(t.Context(), visitor.Mux, answerer.ID, j.petition)
	<-done
	return heard, err
}

func framed(t testing.TB, step *pb.JoinStep) []byte {
	var b bytes.Buffer
	_, err := protodelim.MarshalTo(&b, step)
	require.NoError(t, err)
	return b.Bytes()
}

func challengeOf(t testing.TB, session *rig.Session) []byte {
	session.Must(func(r *roster.Roster, key identity.Key) (*roster.Roster, error) { return r.Raise(key, time.Now()) })
	challenge := &pb.JoinChallenge{Token: true, Acts: session.Host.Roster.Current().AdminProof()}
	return framed(t, &pb.JoinStep{Step: &pb.JoinStep_Challenge{Challenge: challenge}})
}

func linkOf(t testing.TB) []byte {
	return framed(t, &pb.JoinStep{Step: &pb.JoinStep_Prompt{Prompt: &pb.JoinPrompt{Link: "https://id.example"}}})
}

func TestOnlyAnAdminIsShownAToken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		session := rig.New(t)
		visitor, stranger := session.Join("visitor"), session.Join("stranger")
		challenge := challengeOf(t, session)
		heard, _ := talk(t, session, visitor, session.Host, challenge)
		assert.Equal(t, "token", heard.GetCredentials().GetToken())
		heard, err := talk(t, session, visitor, stranger, challenge)
		assert.Nil(t, heard.GetCredentials())
		assert.ErrorContains(t, err, "did not show that it is an admin")
	})
}

// FuzzAnswer has a machine that is no admin say anything to a joiner.
func FuzzAnswer(f *testing.F) {
	session := rig.New(f)
	visitor, stranger := session.Join("visitor"), session.Join("stranger")
	f.Add(challengeOf(f, session))
	f.Add(linkOf(f))
	f.Add(framed(f, &pb.JoinStep{Step: &pb.JoinStep_Refusal{Refusal: &pb.JoinRefusal{Reason: pb.JoinRefusal_DENIED, Detail: "\x1b[2J"}}}))
	f.Fuzz(func(t *testing.T, answer []byte) {
		heard, err := talk(t, session, visitor, stranger, answer)
		require.Nil(t, heard.GetCredentials())
		require.Error(t, err)
		require.NotErrorAs(t, err, new(*Prompt))
		require.NotContains(t, err.Error(), "\x1b")
	})
}

func TestOversizedCredentialsAreRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		session := rig.New(t)
		session.Host.Mux.Handle(Header, func(stream *mux.Stream) {
			s := newJoinStream(stream, maxPetition)
			_, err := s.challenge(new(pb.JoinChallenge))
			assert.ErrorAs(t, err, new(*protodelim.SizeTooLargeError))
		})
		_, err := visit(t, session).meet(&pb.JoinChallenge{Token: true}, Credentials{Token: strings.Repeat("x", maxCredentials)})
		assert.Error(t, err)
	})
}
