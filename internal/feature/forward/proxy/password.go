package proxy

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"time"
)

// guessPause follows each wrong password. The right one waits for it too, or a
// guesser could take any delay for a refusal.
const guessPause = 100 * time.Millisecond

var errPassword = errors.New("wrong password")

// admits compares hashes, so that the time taken tells nothing of the password's length.
func (s *server) admits(password string) bool {
	if s.Password == "" || password == "" { // browsers first ask without one
		return s.Password == ""
	}
	s.guessing <- struct{}{}
	defer func() { <-s.guessing }()
	given, wanted := sha256.Sum256([]byte(password)), sha256.Sum256([]byte(s.Password))
	if subtle.ConstantTimeCompare(given[:], wanted[:]) == 1 {
		return true
	}
	select {
	case <-time.After(guessPause):
	case <-s.closing:
	}
	return false
}
