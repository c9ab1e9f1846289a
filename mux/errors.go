package mux

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"unicode"

	"github.com/quic-go/quic-go"
)

// Errors that calls on a Mux or a Stream may wrap. After a local Close, they
// return [net.ErrClosed].
var (
	ErrUnreachable = errors.New("the peer does not answer")
	ErrLinkLost    = errors.New("the link to the peer ended")

	errTooLarge  = fmt.Errorf("a message may have at most %d MiB", maxMessage>>20)
	errDirection = errors.New("the stream runs the other way")
)

// A Code says why a stream was refused or aborted.
type Code uint32

// The codes from CodeApplication up mean what each method says they do.
const (
	CodeClosed        Code = 1 // one end closed while data was still flowing
	CodeFailed        Code = 2
	CodeDenied        Code = 3
	codeUnknownMethod Code = 4
	codeVersion       Code = 5
	CodeProtocol      Code = 6
	codeCrossed       Code = 7 // another Connection won

	CodeApplication Code = 256
)

func (c Code) String() string {
	switch c {
	case CodeClosed:
		return "the stream was closed"
	case CodeFailed:
		return "the stream failed"
	case CodeDenied:
		return "permission denied"
	case codeUnknownMethod:
		return "the peer does not offer this; it may need an upgrade"
	case codeVersion:
		return "the peer needs a newer version; upgrade this machine"
	case CodeProtocol:
		return "protocol error"
	default:
		return fmt.Sprintf("stream error %d", uint32(c))
	}
}

// An Error is the refusal or the abort of a stream. Text from a peer is one
// short, printable line.
type Error struct {
	Code Code
	Text string
}

func (e *Error) Error() string {
	if e.Text == "" {
		return e.Code.String()
	}
	return e.Text
}

// refusalOf returns err as a peer is told it.
func refusalOf(err error) *Error {
	if refusal, ok := errors.AsType[*Error](err); ok {
		return &Error{cmp.Or(refusal.Code, CodeDenied), refusal.Text}
	}
	return &Error{CodeDenied, err.Error()}
}

func hasCode(err error, code Code) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && e.Code == code
}

// maxText bounds the text of an Error, in characters.
const maxText = 400

func sanitize(text string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, fmt.Sprintf("%.*s", maxText, text))
}

// An ending says why a link was closed. It is QUIC's application error code.
type ending quic.ApplicationErrorCode

const (
	endShutdown ending = iota
	endIdle
	endReplaced
	endReset
	endDropped
	endRefused
	endSilent // never sent
)

func (e ending) Error() string {
	switch e {
	case endShutdown:
		return "the node is stopping"
	case endIdle:
		return "it was idle"
	case endReplaced:
		return "a new link replaced it"
	case endReset:
		return "the node restarted"
	case endDropped:
		return "it was dropped"
	case endRefused:
		return "it was refused"
	case endSilent:
		return "the peer stopped answering"
	default:
		return fmt.Sprintf("reason %d", uint64(e))
	}
}

// linkLost wraps the cause of a link's end, leaving out any text of the peer's.
func linkLost(cause error) error {
	if e, ok := errors.AsType[*quic.ApplicationError](cause); ok {
		cause = ending(e.ErrorCode)
	} else if e, ok := errors.AsType[*quic.TransportError](cause); ok && e.Remote {
		cause = fmt.Errorf("%w (%s)", endRefused, e.ErrorCode)
	} else if _, ok := errors.AsType[*quic.StatelessResetError](cause); ok {
		cause = endReset
	} else if _, ok := errors.AsType[*quic.IdleTimeoutError](cause); ok {
		cause = endSilent
	}
	return fmt.Errorf("%w: %w", ErrLinkLost, cause)
}

// worthRedial reports whether err ended a link that a new one can stand in for.
func worthRedial(err error) bool {
	why, _ := errors.AsType[ending](err)
	return why == endIdle || why == endReplaced || why == endReset || why == endSilent
}
