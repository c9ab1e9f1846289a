package api

import (
	"bufio"
	"context"
	"encoding/binary"
	"encoding/json"
	"io"
	"net"
	"sync"
	"time"
)

// A frame is a kind, a 3-byte big-endian length, and that many bytes.
const (
	frameData  = 0
	frameEnd   = 1
	frameError = 2 // holds an Error
	maxFrame   = 1<<24 - 1

	maxErrorFrame = 8 << 10
	// abortTimeout is how long the reason for an abort waits for room.
	abortTimeout = time.Second
)

// A Stream carries bytes between a command and the daemon. A Unix socket ends
// the same way whether its process finished or died, so the bytes are framed.
// One goroutine may read while others write or close.
type Stream struct {
	conn   net.Conn
	ctx    context.Context
	cancel context.CancelFunc
	lost   error // what it means when conn fails

	reader  *bufio.Reader
	left    int // of the current data frame
	readErr error

	writing sync.Mutex
	torn    bool // a frame was cut short
}

func newStream(conn net.Conn, reader *bufio.Reader, lost error) *Stream {
	ctx, cancel := context.WithCancel(context.Background())
	return &Stream{conn: conn, ctx: ctx, cancel: cancel, lost: lost, reader: reader}
}

// Read returns [io.EOF] after the other end's CloseWrite, and otherwise an *Error.
func (s *Stream) Read(b []byte) (int, error) {
	for s.left == 0 && s.readErr == nil {
		s.readErr = s.nextFrame()
	}
	if s.readErr != nil {
		return 0, s.readErr
	}
	n, err := s.reader.Read(b[:min(len(b), s.left)])
	if s.left -= n; err != nil {
		s.readErr = s.lost
	}
	return n, s.readErr
}

func (s *Stream) nextFrame() error {
	var header [4]byte
	if _, err := io.ReadFull(s.reader, header[:]); err != nil {
		return s.lost
	}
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
	if _, err := frame.WriteTo(s.conn); err != nil {
		s.torn = true
		return s.lost
	}
	return nil
}

// CloseWrite tells the other end that all has been written. Reading goes on.
func (s *Stream) CloseWrite() error { return s.writeFrame(frameEnd, nil) }

// Abort closes s, and makes the other end's Read fail with the reason.
func (s *Stream) Abort(reason error) {
	defer s.Close()
	body, _ := json.Marshal(Error{CodeOf(reason), reason.Error()}) // of two strings
	if s.conn.SetWriteDeadline(time.Now().Add(abortTimeout)) == nil {
		_ = s.writeFrame(frameError, body) // without it, the end is still a failure
	}
}

// Close frees s. Before CloseWrite, the other end sees a failure.
func (s *Stream) Close() error {
	s.cancel()
	return s.conn.Close()
}

// Context ends when s is closed, or when the other end closes after Read has
// met the end.
func (s *Stream) Context() context.Context { return s.ctx }
