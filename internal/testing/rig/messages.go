package rig

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"tunneld/identity"
	"tunneld/internal/base/task"
	"tunneld/internal/peer/control"
	"tunneld/internal/wire/pb"
	"tunneld/mux"
	"tunneld/policy"
)

// Ask opens a stream, writes all of input, and reads until the stream ends.
func (m *Member) Ask(to *Member, h mux.Header, input []byte) ([]byte, error) {
	s, err := m.Mux.Open(m.Tasks.Context(), to.ID, h)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	_, _ = s.Write(input) // it may be refused half way, which the read tells
	_ = s.CloseWrite()
	return io.ReadAll(s)
}

// Code returns the one with which a stream was aborted, or zero.
func Code(err error) (code mux.Code) {
	if e, ok := errors.AsType[*mux.Error](err); ok {
		return e.Code
	}
	return code
}

// Encode returns a message's bytes.
func Encode(t testing.TB, m proto.Message) []byte {
	b, err := proto.Marshal(m)
	require.NoError(t, err)
	return b
}

// Frame returns a message as a stream carries it.
func Frame(t testing.TB, m proto.Message) []byte {
	b := Encode(t, m)
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(b))), b...)
}

// Unframe reports whether b starts with a greeting that can be read into m.
func Unframe(b []byte, m proto.Message) bool {
	const header, limit = 4, 4 << 10
	if len(b) < header {
		return false
	}
	size := int64(binary.BigEndian.Uint32(b))
	return size <= limit && size <= int64(len(b)-header) && proto.Unmarshal(b[header:header+size], m) == nil
}

// Recorded returns a conversation with a peer, and a function that ends it and
// returns what the peer was sent.
func Recorded(peer identity.ID) (_ *control.Conversation, end func() []*pb.Control) {
	conn := new(recorder)
	conv := &control.Conversation{Peer: peer, Conn: conn, Tasks: task.NewGroup(context.Background())}
	return conv, func() []*pb.Control {
		conv.Tasks.Stop()
		return conn.sent
	}
}

type recorder struct {
	mux.Connection
	mu   sync.Mutex
	sent []*pb.Control
}

func (r *recorder) Send(b []byte) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	m := new(pb.Control)
	r.sent = append(r.sent, m)
	return proto.Unmarshal(b, m)
}

// Admitter is an access.Admitter that lets in the services for which it is true.
type Admitter func(policy.Service) bool

// Admit aborts a stream that it does not let in.
func (allows Admitter) Admit(s *mux.Stream, service policy.Service) bool {
	allowed := allows(service)
	if !allowed {
		s.Abort(mux.CodeDenied, "")
	}
	return allowed
}
