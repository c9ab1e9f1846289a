package mux

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/wire/pb"
)

// bothEnds opens a stream and returns the opener's end and the handler's.
func bothEnds(t *testing.T, a, b *Mux, kind Kind) (near, far *Stream) {
	h, accepted := Header{Kind: kind, Method: "test"}, make(chan *Stream)
	b.Handle(h, func(s *Stream) { accepted <- s; <-s.link.ctx.Done() })
	return mustOpen(t, a, b, h), <-accepted
}

func withStream(t *testing.T, kind Kind, test func(t *testing.T, near, far *Stream)) {
	synctest.Test(t, func(t *testing.T) {
		a, b := newTestNet(t).pair()
		near, far := bothEnds(t, a, b, kind)
		test(t, near, far)
	})
}

func withOneWay(t *testing.T, test func(t *testing.T, sender, receiver *Stream)) {
	withStream(t, Sink, test)
	withStream(t, Source, func(t *testing.T, near, far *Stream) { test(t, far, near) })
}

func noise(size int) []byte {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}

func TestOneWayStreams(t *testing.T) {
	withOneWay(t, func(t *testing.T, sender, receiver *Stream) {
		_, err := receiver.Write([]byte("x"))
		assert.ErrorIs(t, err, errDirection)
		_, err = sender.Next()
		assert.ErrorIs(t, err, errDirection)

		go func() {
			body, err := io.ReadAll(receiver)
			assert.NoError(t, err)
			assert.Equal(t, "body", string(body))
			receiver.Close()
		}()
		_, err = io.WriteString(sender, "body")
		assert.NoError(t, err)
		assert.NoError(t, sender.Finish())
	})
}

func TestDuplexHalfCloses(t *testing.T) {
	withStream(t, Duplex, func(t *testing.T, near, far *Stream) {
		require.NoError(t, near.CloseWrite())
		assert.ErrorIs(t, near.Send(nil), net.ErrClosed)
		_, err := far.Next()
		assert.Equal(t, io.EOF, err)
		require.NoError(t, far.Send([]byte("reply")))
		far.Close()
		reply, err := near.Next()
		require.NoError(t, err)
		assert.Equal(t, "reply", string(reply))
		_, err = near.Next()
		assert.Equal(t, io.EOF, err)
	})
}

func TestReceiversEndIsAnAbort(t *testing.T) {
	withOneWay(t, func(t *testing.T, sender, receiver *Stream) {
		receiver.Close()
		<-sender.Context().Done()
		assert.Equal(t, &Error{Code: CodeClosed}, sender.Send(nil))
	})
	withOneWay(t, func(t *testing.T, sender, receiver *Stream) {
		require.NoError(t, sender.Send([]byte("never read")))
		time.AfterFunc(time.Second, func() { receiver.Close() })
		assert.Equal(t, &Error{Code: CodeClosed}, sender.Finish())
	})
}

func TestAbortCarriesCodeAndText(t *testing.T) {
	withStream(t, Duplex, func(t *testing.T, near, far *Stream) {
		far.Abort(CodeApplication+1, "disk\x1b[2J\nfull\xff")
		want := &Error{CodeApplication + 1, "disk [2J full\ufffd"}
		_, err := near.Next()
		assert.Equal(t, want, err)
		assert.Equal(t, want, near.Send(nil))
		assert.ErrorIs(t, far.Send(nil), net.ErrClosed)
	})
	assert.Len(t, sanitize(strings.Repeat("x", 1<<20)), maxText)
}

func TestInterruptedWriteIsNoNormalEnd(t *testing.T) {
	withOneWay(t, func(t *testing.T, sender, receiver *Stream) {
		time.AfterFunc(time.Second, func() { sender.Close() })
		_, err := sender.Write(make([]byte, 2*firstStreamWindow))
		assert.ErrorIs(t, err, net.ErrClosed)
		_, err = io.ReadAll(receiver)
		assert.Equal(t, &Error{Code: CodeClosed}, err)
	})
}

func TestClosedStreamsLeaveNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newTestNet(t)
		a, b := n.pair()
		serveEcho(b)
		kept := mustOpen(t, a, b, echoHeader)
		n.setLoss(0.05) // so that packets arrive for streams that are gone
		for i := range 4 * MaxStreams {
			s := mustOpen(t, a, b, echoHeader)
			require.NoError(t, s.Send([]byte("unread")))
			switch i % 3 {
			case 0:
				s.Close()
			case 1:
				s.Abort(CodeFailed, "gone")
			default:
				ctx, cancel := context.WithTimeout(t.Context(), testRTT/4)
				_, err := a.Open(ctx, b.self, echoHeader)
				cancel()
				require.ErrorIs(t, err, context.DeadlineExceeded)
				require.NoError(t, s.Finish())
			}
		}
		time.Sleep(time.Minute)
		assertEchoes(t, kept)
		for _, l := range []*link{kept.link, b.sender(a.self).link} {
			l.mu.Lock()
			assert.Len(t, l.streams, 1)
			assert.Equal(t, 1, l.users)
			l.mu.Unlock()
		}
	})
}

func TestStalledStreamsHoldUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := newTestNet(t).pair()
		serveEcho(b)
		for range 4 {
			near, _ := bothEnds(t, a, b, Sink)
			require.NoError(t, near.SetDeadline(time.Now().Add(time.Second)))
			n, err := near.Write(make([]byte, 1<<20))
			assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
			assert.LessOrEqual(t, n, firstStreamWindow)
		}
		assertEchoes(t, mustOpen(t, a, b, echoHeader))
	})
}

func TestStreamsAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := newTestNet(t).pair()
		serveEcho(b)
		var last *Stream
		for range MaxStreams {
			last = mustOpen(t, a, b, echoHeader)
		}
		start := time.Now()
		time.AfterFunc(time.Second, func() { last.Close() })
		mustOpen(t, a, b, echoHeader)
		assert.Greater(t, time.Since(start), time.Second)
	})
}

func TestNegotiationAndRefusals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := newTestNet(t).pair(func(c *Config) {
			c.Authorize = func(_ identity.ID, h Header) error {
				if h.Method == "secret" {
					return errors.New("members only")
				}
				return nil
			}
		})
		serveEcho(b)
		kept := mustOpen(t, a, b, echoHeader)
		for _, version := range []uint32{2, 4} {
			b.Handle(Header{Source, "v", version}, func(s *Stream) { assert.NoError(t, s.Send([]byte{byte(version)})) })
		}
		for offered, agreed := range map[uint32]uint32{2: 2, 3: 2, 4: 4, 9: 4} {
			s := mustOpen(t, a, b, Header{Source, "v", offered})
			assert.Equal(t, agreed, s.Header().Version)
			served, err := s.Next()
			require.NoError(t, err)
			assert.Equal(t, []byte{byte(agreed)}, served)
		}
		for h, want := range map[Header]*Error{
			{Source, "v", 1}:      {Code: codeVersion},
			{Sink, "v", 2}:        {Code: codeUnknownMethod},
			{99, "v", 2}:          {Code: codeUnknownMethod},
			{Duplex, "new", 1}:    {Code: codeUnknownMethod},
			{Duplex, "secret", 1}: {CodeDenied, "members only"},
		} {
			_, err := a.Open(t.Context(), b.self, h)
			assert.Equal(t, want, err, h)
		}
		for _, header := range [][]byte{{0}, {0xff, 0, 0, 0}, {0, 0, 0, 1, 0xff}} {
			q, err := kept.link.conn.OpenStream()
			require.NoError(t, err)
			require.NoError(t, q.TryWriteAll(header))
			var answer pb.StreamAnswer
			require.NoError(t, readFrame(q, &answer))
			assert.Equal(t, CodeProtocol, Code(answer.GetCode()))
		}
		assertEchoes(t, kept)
	})
}

func TestMessageLimit(t *testing.T) {
	withStream(t, Duplex, func(t *testing.T, near, far *Stream) {
		assert.ErrorIs(t, near.Send(make([]byte, maxMessage+1)), errTooLarge)
		_, err := near.Write([]byte{1, 0, 0, 1})
		require.NoError(t, err)
		_, err = far.Next()
		assert.ErrorIs(t, err, errTooLarge)
		_, err = near.Next()
		assert.True(t, hasCode(err, CodeProtocol), err)
	})
}

func TestNextGoesOnAfterADeadline(t *testing.T) {
	withStream(t, Duplex, func(t *testing.T, near, far *Stream) {
		_, err := near.Write([]byte{1, 0, 0, 0, 'a'})
		require.NoError(t, err)
		require.NoError(t, far.SetDeadline(time.Now().Add(time.Second)))
		_, err = far.Next()
		assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
		assert.Less(t, cap(far.messages.partial), 2*maxFrame, "memory follows the bytes, not the prefix")

		rest := io.LimitReader(rand.NewChaCha8([32]byte{}), maxMessage-1)
		message, err := far.messages.next(rest, maxMessage)
		require.NoError(t, err)
		assert.Equal(t, maxMessage, len(message)) //nolint:testifylint // Len would print it all.
		assert.Equal(t, byte('a'), message[0])
	})
}

func TestFrameEncoding(t *testing.T) {
	for want, frame := range map[string][]byte{
		"0000000a080312046563686f1801": marshalFrame(&pb.StreamHeader{Kind: uint32(Duplex), Method: "echo", Version: 1}),
		"000000020801":                 marshalFrame(&pb.StreamAnswer{Version: 1}),
		"0000000610031a026e6f":         marshalFrame(&pb.StreamAnswer{Code: uint32(CodeDenied), Text: "no"}),
		"000000081206080412026e6f":     marshalFrame(&pb.LinkNotice{Abort: &pb.StreamAbort{Stream: 4, Text: "no"}}),
	} {
		assert.Equal(t, want, hex.EncodeToString(frame))
	}
}

func FuzzMessageReader(f *testing.F) {
	f.Add([]byte{0, 0, 0, 1, 'a', 0, 0, 0, 0})
	f.Add([]byte{0, 0, 0, 9, 'a'})
	f.Add([]byte{0xff, 0xff, 0xff, 0xff})
	f.Fuzz(func(t *testing.T, input []byte) {
		var messages messageReader
		r, rejoined := iotest.DataErrReader(iotest.HalfReader(bytes.NewReader(input))), []byte{}
		for {
			message, err := messages.next(r, maxFrame)
			if err != nil {
				assert.True(t, bytes.HasPrefix(input, rejoined))
				assert.Equal(t, len(rejoined) == len(input), errors.Is(err, io.EOF))
				return
			}
			rejoined = append(append(rejoined, prefix(message)...), message...)
		}
	})
}
