// Package armor turns bytes into a word of text that survives chat, mail and
// terminals, and says what happened to one that did not.
//
// The text is a prefix and then base32 of a header (version, length, and two
// bytes that check both), the payload, and four bytes that check everything.
package armor

import (
	"bytes"
	"crypto/sha256"
	"encoding/base32"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"unicode"
)

// A Prefix says what a text is.
type Prefix string

// The prefixes.
const (
	Invite  Prefix = "tunneld-invite-"
	Locator Prefix = "tunneld-locator-"

	RecoveryKey Prefix = "tunneld-recovery-key-"
)

// MaxText is the most bytes that Decode reads.
const MaxText = 64 << 10

const (
	version     = 1
	headerSize  = 5
	headerChars = 8
	sumSize     = 4
)

// What Decode finds wrong. No error quotes the text, which may be a secret.
var (
	ErrKind     = errors.New("this is not a tunneld")
	ErrCutOff   = errors.New("is cut off")
	ErrMistyped = errors.New("is mistyped")
	ErrFollowed = errors.New("has other text after it")
	ErrNewer    = errors.New("comes from a newer version of tunneld")
	ErrTooLong  = errors.New("is too long")
)

var encoding = base32.NewEncoding("abcdefghijklmnopqrstuvwxyz234567").WithPadding(base32.NoPadding)

// Encode returns the text for payload. Decode reads it back if it is no longer
// than MaxText.
func Encode(prefix Prefix, payload []byte) string {
	frame := append(prefix.header(version, len(payload)), payload...)
	return string(prefix) + encoding.EncodeToString(prefix.seal(frame, sumSize))
}

// Decode returns the payload of text. It overlooks letter case, white space,
// invisible characters, quotes, dashes, and whatever comes before the prefix.
func Decode(prefix Prefix, text string) ([]byte, error) {
	if len(text) > MaxText {
		return nil, fmt.Errorf("the %s %w, over %d bytes; paste it alone", prefix.noun(), ErrTooLong, MaxText)
	}
	text = clean(text)
	_, body, found := strings.Cut(text, clean(string(prefix)))
	if !found {
		return nil, prefix.missingFrom(text)
	}
	size, err := prefix.payloadSize(body)
	if err != nil {
		return nil, err
	}
	want := encoding.EncodedLen(headerSize + size + sumSize)
	if len(body) < want {
		return nil, prefix.damaged(ErrCutOff)
	}
	frame, err := encoding.DecodeString(body[:want])
	if err != nil || len(frame) < headerSize+size {
		return nil, prefix.damaged(ErrMistyped)
	}
	payload := frame[headerSize : headerSize+size]
	if Encode(prefix, payload) != string(prefix)+body[:want] {
		return nil, prefix.damaged(ErrMistyped)
	}
	if len(body) > want {
		return nil, fmt.Errorf("the %s %w; paste it alone", prefix.noun(), ErrFollowed)
	}
	return payload, nil
}

func clean(text string) string {
	text = strings.Map(func(r rune) rune {
		if unicode.In(r, unicode.White_Space, unicode.Cf, unicode.Quotation_Mark, unicode.Dash) ||
			strings.ContainsRune("`\\<>", r) {
			return -1
		}
		return unicode.ToLower(r)
	}, text)
	return strings.TrimRight(text, ".,;")
}

// payloadSize reads the header. It has a check of its own, so that a slip in
// it is not taken for a missing end or a newer version.
func (p Prefix) payloadSize(body string) (int, error) {
	if len(body) < headerChars {
		return 0, p.damaged(ErrCutOff)
	}
	header, err := encoding.DecodeString(body[:headerChars])
	if err != nil || len(header) != headerSize {
		return 0, p.damaged(ErrMistyped)
	}
	size := int(binary.BigEndian.Uint16(header[1:]))
	if !bytes.Equal(header, p.header(header[0], size)) {
		return 0, p.damaged(ErrMistyped)
	}
	if header[0] > version {
		return 0, fmt.Errorf("the %s %w; upgrade tunneld on this machine", p.noun(), ErrNewer)
	}
	return size, nil
}

func (p Prefix) header(version byte, size int) []byte {
	header := binary.BigEndian.AppendUint16([]byte{version}, uint16(size))
	return p.seal(header, headerSize-len(header))
}

// seal appends n bytes of checksum.
func (p Prefix) seal(b []byte, n int) []byte {
	sum := sha256.Sum256(append([]byte(p), b...))
	return append(b, sum[:n]...)
}

func (p Prefix) noun() string {
	return strings.TrimSpace(strings.ReplaceAll(strings.TrimPrefix(string(p), "tunneld"), "-", " "))
}

func (p Prefix) damaged(how error) error {
	return fmt.Errorf("the %s %w; copy all of it again", p.noun(), how)
}

func (p Prefix) missingFrom(text string) error {
	advice := fmt.Sprintf(": one starts with %q", p)
	switch {
	case text == "":
		advice = ": the text is empty"
	case strings.HasPrefix(clean(string(p)), text):
		return p.damaged(ErrCutOff)
	case p == RecoveryKey: // the advice below is for someone who wants to host or join
	case strings.Contains(text, clean(string(Locator))):
		advice = " but a locator, which names a server; host with `tunneld up --host --rendezvous LOCATOR`, " +
			"or ask the session's host to run `tunneld invite`"
	case strings.Contains(text, clean(string(Invite))):
		advice = " but an invite; join with `tunneld up INVITE`, or use the text that `tunneld rendezvous` prints"
	}
	return fmt.Errorf("%w %s%s", ErrKind, p.noun(), advice)
}
