package names

import (
	"context"
	"errors"
	"io"

	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/mux"
)

// An ipv6 stream carries one byte from the member that is asked: 1 if its
// interface has its IPv6 address, and else 0.
var ipv6Header = mux.Header{Kind: mux.Duplex, Method: "ipv6", Version: 1}

func (s *Service) hasIPv6() bool {
	return s.Resolver.HasAddr(ledger.Me(s.Roster).IPv6)
}

func (s *Service) serveIPv6(stream *mux.Stream) {
	var has byte
	if s.hasIPv6() {
		has = 1
	}
	_, _ = stream.Write([]byte{has}) // the asker has left
}

func (s *Service) askIPv6(ctx context.Context, m roster.Member) (bool, error) {
	if own := s.hasIPv6(); !own || m.ID == s.Roster.Self() || m.Guest != nil {
		return own, nil
	}
	stream, err := s.Mux.Open(ctx, m.ID, ipv6Header)
	if refusal, ok := errors.AsType[*mux.Error](err); ok && refusal.Code != mux.CodeClosed {
		return true, nil // the first release, or a daemon in userspace
	} else if err != nil {
		return false, err
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, func() { stream.Close() })()
	var has [1]byte
	_, err = io.ReadFull(stream, has[:])
	return has[0] == 1, err
}
