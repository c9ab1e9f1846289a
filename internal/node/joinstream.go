package node

import (
	"bufio"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/encoding/protodelim"

	"tunneld/internal/pb"
	"tunneld/internal/roster"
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

var joinHeader = mux.Header{Kind: mux.Duplex, Method: "join", Version: 1}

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
	return refusal
}

func refusalError(refusal *pb.JoinRefusal) error {
	if err, ok := inviteErrors[refusal.GetReason()]; ok {
		return err
	}
	return fmt.Errorf("the host did not admit this machine: %.200q", refusal.GetDetail())
}
