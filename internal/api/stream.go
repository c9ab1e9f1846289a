package api

import (
	"bufio"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

// A frame is a kind, a 3-byte big-endian length, and that many bytes.
const (
	frameData  = 0
	frameEnd   = 1
	frameError = 2 // holds an Error
	headerSize = 4
	maxFrame   = 1<<24 - 1

	maxErrorFrame = 8 << 10
	// abortTimeout is how long the reason for an abort waits for room.
	abortTimeout = time.Second
)

// A Stream carries bytes between a command and the daemon. A Unix socket ends
// the same way whether its process finished or died, so the bytes are framed.
// One goroutine may read while others write or close.
type Stream struct {
	net.Conn // for its addresses and deadlines
	ctx      context.Context
	cancel   context.CancelFunc
	lost     error // what it means when Conn fails

	reader  *bufio.Reader
	left    int // of the current data frame
	readErr error

	writing sync.Mutex
	torn    bool // a frame was cut short
}

func newStream(conn net.Conn, reader *bufio.Reader, lost error) *Stream {
	ctx, cancel := context.WithCancel(context.Background())
	return &Stream{Conn: conn, ctx: ctx, cancel: cancel, lost: lost, reader: reader}
}

// Read returns [io.EOF] after the other end's CloseWrite. Any other error is an
// *Error, or that of a deadline, after which reading may go on.
func (s *Stream) Read(b []byte) (n int, err error) {
	for err = s.readErr; s.left == 0 && err == nil; {
		err = s.nextFrame()
	}
	if err == nil {
		n, err = s.reader.Read(b[:min(len(b), s.left)])
		s.left, err = s.left-n, s.explain(err)
	}
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		s.readErr = err
	}
	return n, err
}

// explain words an error of the connection.
func (s *Stream) explain(err error) error {
	if err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		return err
	}
	return s.lost
}

func (s *Stream) nextFrame() error {
	peeked, err := s.reader.Peek(headerSize)
	if err != nil {
		return s.explain(err)
	}
	header := [headerSize]byte(peeked)
	_, _ = s.reader.Discard(headerSize) // they are in the buffer
	size := int(binary.BigEndian.Uint32(header[:]) & maxFrame)
	switch header[0] {
	case frameData:
		s.left = size
	case frameEnd:
		go func() {
			defer s.cancel()
			_, _ = io.Copy(io.Discard, s.reader) // until either end closes
		}()
		return io.EOF
	case frameError:
		reason := new(Error)
		if json.NewDecoder(io.LimitReader(s.reader, int64(min(size, maxErrorFrame)))).Decode(reason) != nil {
			return s.lost
		}
		return reason
	default:
		if _, err := s.reader.Discard(size); err != nil {
			return s.lost
		}
	}
	return nil
}

// Write blocks while the other end is behind. If it fails, Read tells why.
func (s *Stream) Write(b []byte) (n int, err error) {
	for n < len(b) {
		piece := b[n:min(len(b), n+maxFrame)]
		if err := s.writeFrame(frameData, piece); err != nil {
			return n, err
		}
		n += len(piece)
	}
	return n, nil
}

func (s *Stream) writeFrame(kind uint32, body []byte) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	if s.torn {
		return s.lost
	}
	frame := net.Buffers{binary.BigEndian.AppendUint32(nil, kind<<24|uint32(len(body)))}
	if len(body) > 0 {
		frame = append(frame, body)
	}
	n, err := frame.WriteTo(s.Conn)
	s.torn = err != nil && n > 0
	return s.explain(err)
}

// CloseWrite tells the other end that all has been written. Reading goes on.
func (s *Stream) CloseWrite() error { return s.writeFrame(frameEnd, nil) }

// Abort closes s, and makes the other end's Read fail with the reason.
func (s *Stream) Abort(reason error) {
	defer s.Close()
	body, _ := json.Marshal(Error{CodeOf(reason), reason.Error()}) // of two strings
	if s.SetWriteDeadline(time.Now().Add(abortTimeout)) == nil {
		_ = s.writeFrame(frameError, body) // without it, the end is still a failure
	}
}

// Close frees s. Before CloseWrite, the other end sees a failure.
func (s *Stream) Close() error {
	s.cancel()
	return s.Conn.Close()
}

// Context ends when s is closed, or when the other end closes after Read has
// met the end.
func (s *Stream) Context() context.Context { return s.ctx }
