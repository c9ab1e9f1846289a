package join

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"

	"google.golang.org/protobuf/encoding/protodelim"

	"tunneld/identity"
	"tunneld/internal/peer/transport"
	"tunneld/internal/session/roster"
	"tunneld/internal/wire/pb"
	"tunneld/mux"
)

const (
	joinExporter = "tunneld join v1"
	// joinTimeout bounds a join stream, which includes fetching the roster.
	joinTimeout = 25 * time.Second
	// maxPetition bounds what the host reads from a machine that is no member.
	maxPetition = 4 << 10
	maxWelcome  = roster.MaxUpdateSize + maxPetition
)

// Header is that of a join stream.
var Header = mux.Header{Kind: mux.Duplex, Method: transport.JoinMethod, Version: 1}

var errCutShort = errors.New("the join was cut short")

// inviteErrors are the refusals that the joiner puts in its own words.
var inviteErrors = map[pb.JoinRefusal_Reason]error{
	pb.JoinRefusal_UNKNOWN_INVITE: roster.ErrInviteUnknown,
	pb.JoinRefusal_EXPIRED_INVITE: roster.ErrInviteExpired,
	pb.JoinRefusal_USED_INVITE:    roster.ErrInviteUsed,
	pb.JoinRefusal_REVOKED_INVITE: roster.ErrInviteRevoked,
	pb.JoinRefusal_REMOVED:        roster.ErrRemoved,
}

// A joinStream carries the steps of a join, each behind its length as a varint.
type joinStream struct {
	*mux.Stream
	reader *bufio.Reader
	limit  int64 // of a step from the other end
}

func newJoinStream(s *mux.Stream, limit int64) joinStream {
	_ = s.SetDeadline(time.Now().Add(joinTimeout)) // fails only on a stream that is dead anyway
	return joinStream{s, bufio.NewReader(s), limit}
}

func (s joinStream) send(step *pb.JoinStep) error {
	_, err := protodelim.MarshalTo(s.Stream, step)
	return err
}

func (s joinStream) next() (*pb.JoinStep, error) {
	step := new(pb.JoinStep)
	return step, protodelim.UnmarshalOptions{MaxSize: s.limit}.UnmarshalFrom(s.reader, step)
}

func refusalOf(err error) *pb.JoinRefusal {
	refusal := &pb.JoinRefusal{Detail: err.Error()}
	for reason, known := range inviteErrors {
		if errors.Is(err, known) {
			refusal.Reason = reason
		}
	}
	if _, ok := errors.AsType[Denied](err); ok {
		refusal.Reason = pb.JoinRefusal_DENIED
	} else if _, ok := errors.AsType[Unable](err); ok {
		refusal.Reason = pb.JoinRefusal_UNABLE
	}
	return refusal
}

func refusalError(refusal *pb.JoinRefusal) error {
	if err, ok := inviteErrors[refusal.GetReason()]; ok {
		return err
	}
	switch words := strings.Map(visible, fmt.Sprintf("%.1000s", refusal.GetDetail())); refusal.GetReason() {
	case pb.JoinRefusal_DENIED:
		return Denied(words)
	case pb.JoinRefusal_UNABLE:
		return Unable(words)
	}
	return fmt.Errorf("the admin did not admit this machine: %.200q", refusal.GetDetail())
}

func visible(r rune) rune {
	if unicode.IsPrint(r) {
		return r
	}
	return unicode.ReplacementChar
}

// visitDesk opens a join stream, and hands it to talk with the admin's terms.
func visitDesk(ctx context.Context, m *mux.Mux, admin identity.ID, talk func(joinStream, *pb.JoinTerms) error) error {
	ctx, cancel := context.WithTimeout(ctx, joinTimeout)
	defer cancel()
	stream, err := m.Open(ctx, admin, Header)
	if err != nil {
		return interrupted(err)
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, func() { stream.Abort(mux.CodeClosed, "") })()
	s := newJoinStream(stream, maxWelcome)
	step, err := s.answer()
	if err != nil {
		return err
	}
	return talk(s, step.GetTerms())
}

func (s joinStream) ask(step *pb.JoinStep) (*pb.JoinStep, error) {
	if err := s.send(step); err != nil {
		return nil, interrupted(err)
	}
	return s.answer()
}

// answer returns the host's next step, or its refusal as an error.
func (s joinStream) answer() (*pb.JoinStep, error) {
	step, err := s.next()
	if err != nil {
		return nil, interrupted(err)
	}
	if refusal := step.GetRefusal(); refusal != nil {
		return nil, refusalError(refusal)
	}
	return step, nil
}

func interrupted(err error) error {
	if refusal, ok := errors.AsType[*mux.Error](err); ok && refusal.Code == transport.CodeTooOld {
		return err
	}
	return fmt.Errorf("%w (%w); try again with the same invite", errCutShort, err)
}
