package rendezvous

import (
	"bytes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"time"

	"golang.org/x/crypto/chacha20poly1305"
	"google.golang.org/protobuf/proto"

	"tunneld/identity"
	"tunneld/internal/wire"
)

// A note is one sealed datagram between a bound node and its server. Notes carry
// the same requests and replies as QUIC, when those are small, and need no connection.
const (
	nodeNotePurpose   identity.Purpose = "tunneld node note v1"
	serverNotePurpose identity.Purpose = "tunneld server note v1"

	noteHeader = 1 + chacha20poly1305.NonceSizeX
	noteRoom   = packetSize - noteHeader - chacha20poly1305.Overhead
	// partSize leaves room for the other fields of a ServerNote.
	partSize = noteRoom - 40

	firstRepeat = 400 * time.Millisecond
	lastRepeat  = deliveryGap
)

var errTooLarge = errors.New("too large for notes")

// nextRepeat returns how long to wait for an answer after a wait of last, which is 0 at first.
func nextRepeat(last time.Duration) time.Duration { return min(max(2*last, firstRepeat), lastRepeat) }

// A noteKey seals one direction of one binding.
type noteKey struct{ aead cipher.AEAD }

func newNoteKey(helloKey [32]byte, binding uint64, direction identity.Purpose) noteKey {
	// Neither call can fail with these sizes.
	key, _ := hkdf.Key(sha256.New, helloKey[:], binary.BigEndian.AppendUint64(nil, binding), string(direction), chacha20poly1305.KeySize)
	aead, _ := chacha20poly1305.NewX(key)
	return noteKey{aead}
}

func (k noteKey) seal(m proto.Message) []byte {
	content, _ := proto.Marshal(m) // notes have no field that can fail
	note := make([]byte, noteHeader, noteHeader+len(content)+chacha20poly1305.Overhead)
	note[0] = byte(wire.TypeNote)
	rand.Read(note[1:])
	return k.aead.Seal(note, note[1:], content, nil)
}

// open reports whether note is authentic and holds an m.
func (k noteKey) open(note []byte, m proto.Message) bool {
	if len(note) < noteHeader || len(note) > packetSize {
		return false
	}
	content, err := k.aead.Open(nil, note[1:noteHeader], note[noteHeader:], nil)
	return err == nil && proto.Unmarshal(content, m) == nil
}

// A draft collects the replies of one message.
type draft struct{ replies []byte }

func (d *draft) Write(b []byte) (int, error) {
	if len(d.replies)+len(b) > maxParts*partSize {
		return 0, errTooLarge
	}
	d.replies = append(d.replies, b...)
	return len(b), nil
}

// readReplies reads what a draft collected. A fault is the last of the news.
func readReplies(replies []byte) (all []news) {
	for r := bytes.NewReader(replies); r.Len() > 0; {
		n := readReply(r, maxReply)
		if all = append(all, n); n.err != nil {
			break
		}
	}
	return all
}
