package mux

import (
	"encoding/binary"
	"errors"
	"io"
	"slices"

	"google.golang.org/protobuf/proto"
)

const (
	// maxMessage is the size of the largest message, in bytes.
	maxMessage = 16 << 20
	// maxFrame bounds the Mux's own messages: headers, answers and notices.
	maxFrame = 4096
	// prefixSize is the big-endian length in front of every message.
	prefixSize = 4
)

// A messageReader rejoins messages. It allocates as their bytes arrive, reads
// nothing past their end, and can go on after a timeout.
type messageReader struct{ partial []byte }

func (m *messageReader) next(r io.Reader, limit uint32) ([]byte, error) {
	if err := m.fill(r, prefixSize); err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(m.partial)
	if size > limit {
		return nil, errTooLarge
	}
	if err := m.fill(r, prefixSize+int(size)); err != nil {
		return nil, err
	}
	message := m.partial[prefixSize:]
	m.partial = nil
	return message, nil
}

func (m *messageReader) fill(r io.Reader, size int) error {
	for have := len(m.partial); have < size; have = len(m.partial) {
		if have == cap(m.partial) {
			m.partial = slices.Grow(m.partial, min(size-have, max(have, maxFrame)))
		}
		n, err := r.Read(m.partial[have:min(size, cap(m.partial))])
		m.partial = m.partial[:have+n]
		if err == nil || len(m.partial) == size {
			continue
		}
		if errors.Is(err, io.EOF) && len(m.partial) > 0 {
			return io.ErrUnexpectedEOF
		}
		return err
	}
	return nil
}

func prefix(message []byte) []byte { return binary.BigEndian.AppendUint32(nil, uint32(len(message))) }

func marshalFrame(m proto.Message) []byte {
	body, _ := proto.Marshal(m) // fails only on text that sanitize would have mended
	return append(prefix(body), body...)
}

func readFrame(r io.Reader, m proto.Message) error {
	body, err := new(messageReader).next(r, maxFrame)
	if errors.Is(err, errTooLarge) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		err == nil && proto.Unmarshal(body, m) != nil {
		return &Error{Code: CodeProtocol}
	}
	return err
}

// Send writes one message, and blocks like Write. A message over maxMessage is
// refused and the stream lives on. One that is cut short, by a deadline for
// instance, ends the writing: the peer's Next returns [io.ErrUnexpectedEOF].
func (s *Stream) Send(message []byte) error {
	if len(message) > maxMessage {
		return errTooLarge
	}
	s.lockWrites()
	defer s.unlockWrites()
	// A small message shares a packet with its prefix, and a large one is not copied.
	cut := min(len(message), packetSize)
	n, err := s.write(append(prefix(message), message[:cut]...))
	if err == nil && cut < len(message) {
		_, err = s.write(message[cut:])
	}
	if err != nil && n > 0 {
		_ = s.closeWrite()
	}
	return err
}

// Next blocks for one whole message, which the caller then owns. It returns
// [io.EOF] at a normal end.
func (s *Stream) Next() ([]byte, error) { return s.NextWithin(maxMessage) }

// NextWithin is Next for a method whose messages have at most limit bytes.
func (s *Stream) NextWithin(limit uint32) ([]byte, error) {
	message, err := s.messages.next(s, limit)
	if errors.Is(err, errTooLarge) {
		s.Abort(CodeProtocol, err.Error())
	}
	return message, err
}
