// Package identity holds the keys of nodes and servers, and the names that
// follow from them.
package identity

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base32"
	"fmt"
)

var encoding = base32.NewEncoding("abcdefghijklmnopqrstuvwxyz234567").WithPadding(base32.NoPadding)

// An ID names a node or a server. It is an Ed25519 public key.
type ID [ed25519.PublicKeySize]byte

// IDFromBytes returns the ID that b holds.
func IDFromBytes(b []byte) (ID, error) {
	if len(b) != len(ID{}) {
		return ID{}, fmt.Errorf("an ID has %d bytes, not %d", len(ID{}), len(b))
	}
	return ID(b), nil
}

func (id ID) String() string { return encoding.EncodeToString(id[:]) }

// Short returns enough of the ID for a log line.
func (id ID) Short() string { return id.String()[:8] }

// Compare orders IDs, so that two nodes can break a tie without talking.
func (id ID) Compare(other ID) int { return bytes.Compare(id[:], other[:]) }

// MarshalText implements [encoding.TextMarshaler].
func (id ID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (id *ID) UnmarshalText(text []byte) error { return decode(id[:], text, "node ID") }

// Verify reports whether signature is id's, for this purpose and message.
func (id ID) Verify(purpose Purpose, message, signature []byte) bool {
	return ed25519.VerifyWithOptions(id[:], message, signature, purpose.options()) == nil
}

// A Session names a virtual network. It commits to the key of its host.
type Session [16]byte

// SessionOf returns the session that host's key is the authority of.
func SessionOf(host ID) Session {
	sum := sha256.Sum256(append([]byte("tunneld session"), host[:]...))
	return Session(sum[:len(Session{})])
}

func (s Session) String() string { return encoding.EncodeToString(s[:]) }

// MarshalText implements [encoding.TextMarshaler].
func (s Session) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (s *Session) UnmarshalText(text []byte) error { return decode(s[:], text, "session id") }

func decode(into, text []byte, what string) error {
	raw, err := encoding.AppendDecode(nil, text)
	if err != nil || len(raw) != len(into) {
		return fmt.Errorf("%.80q is not a %s", text, what)
	}
	copy(into, raw)
	return nil
}
