package api

import (
	"errors"
	"fmt"
	"net/http"
)

// A Code sorts errors for programs. Treat an unknown one as CodeFailed.
type Code string

// The codes.
const (
	CodeFailed   Code = "failed"    // the call was understood, and did not succeed
	CodeInvalid  Code = "invalid"   // the request makes no sense
	CodeDenied   Code = "denied"    // the caller lacks the route's Access
	CodeNoRoute  Code = "no_route"  // the daemon is older than the caller
	CodeTimeout  Code = "timeout"   // the route's time ran out
	CodeNoDaemon Code = "no_daemon" // nothing listens on the socket; a daemon never sends it
)

// An Error is the body of every response but a successful one. Its message may
// quote a peer or a server.
type Error struct {
	Code    Code   `json:"code"`
	Message string `json:"error"`
}

// Errorf returns an Error with a formatted message.
func Errorf(code Code, format string, args ...any) error {
	return &Error{code, fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string { return e.Message }

// CodeOf returns the code of err, or "" if err is nil.
func CodeOf(err error) Code {
	if err == nil {
		return ""
	}
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Code
	}
	return CodeFailed
}

func (c Code) httpStatus() int {
	switch c {
	case CodeInvalid:
		return http.StatusBadRequest
	case CodeDenied:
		return http.StatusForbidden
	case CodeNoRoute:
		return http.StatusNotFound
	case CodeNotReady:
		return http.StatusServiceUnavailable
	case CodeTimeout:
		return http.StatusGatewayTimeout
	default:
		return http.StatusConflict
	}
}
