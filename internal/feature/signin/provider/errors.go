package provider

import (
	"errors"
	"fmt"
	"net/http"

	"golang.org/x/oauth2"
)

// What comes of asking a provider. Errors quote and shorten the provider's own
// words, so they are fit for a terminal.
var (
	ErrDisabled       = errors.New("the provider no longer accepts this sign-in")
	ErrDenied         = errors.New("the sign-in was refused, or took too long")
	ErrUnavailable    = errors.New("the provider gave no usable answer")
	ErrMisconfigured  = errors.New("the provider's settings need an admin's attention")
	ErrNoRefreshToken = errors.New("the provider gave this client no refresh token, so the sign-in cannot be checked")
)

// Why a token is refused.
var (
	ErrMalformed = errors.New("the token is not a signed OpenID token")
	ErrIssuer    = errors.New("the token has the wrong issuer")
	ErrAudience  = errors.New("the token has the wrong audience")
	ErrSignature = errors.New("the token's signature matches none of the issuer's keys")
	ErrNonce     = errors.New("the token has the wrong nonce: it belongs to another sign-in or another machine")
	ErrDate      = errors.New("the token is not valid now")
	ErrClaim     = errors.New("the token lacks a claim that the trust requires")
)

func unavailable(doing string, cause error) error {
	return fmt.Errorf("%w: %s: %.300q", ErrUnavailable, doing, cause.Error())
}

// grantError sorts the failure of a request for a grant. It wraps refused if
// the provider turned down the grant itself, and not the client.
func grantError(err, refused error) error {
	answer, ok := errors.AsType[*oauth2.RetrieveError](err)
	if !ok {
		return unavailable("asking for a token", err)
	}
	status, said := answer.Response.StatusCode, answer.ErrorCode
	if answer.ErrorDescription != "" {
		said += ": " + answer.ErrorDescription
	}
	kind := ErrMisconfigured
	switch answer.ErrorCode {
	case "invalid_grant", "access_denied", "expired_token", "invalid_code": // the last is glewlwyd's
		kind = refused
	case "server_error", "temporarily_unavailable":
		kind = ErrUnavailable
	case "":
		said = answer.Response.Status
		if !isBareRefusal(err) {
			kind = ErrUnavailable
		}
	}
	if status >= http.StatusInternalServerError || status == http.StatusTooManyRequests {
		kind = ErrUnavailable
	}
	return fmt.Errorf("%w: it said %.300q", kind, said)
}

// isBareRefusal reports whether err is status 400 with no reason at all.
func isBareRefusal(err error) bool {
	answer, ok := errors.AsType[*oauth2.RetrieveError](err)
	return ok && answer.Response.StatusCode == http.StatusBadRequest && len(answer.Body) == 0
}
