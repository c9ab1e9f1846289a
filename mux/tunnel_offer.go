package mux

import (
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"tunneld/internal/wire/pb"
	"tunneld/internal/wire/seal"
)

const (
	presharedKeyLabel = "tunneld wireguard psk"
	offerTimeout      = 10 * time.Second // for a stream, and again for the offer on it
)

var errNoPrefixes = errors.New("no address is routed to this node")

// An offer is a packets stream, and what the peer said on it.
type offer struct {
	stream *Stream
	terms
	begun *streamKeying // nil unless this node opened the stream
}

// terms are equal for two streams that belong to the same pairing.
type terms struct {
	key       seal.PublicKey
	nonce     uint64
	trains    bool
	version   uint32
	preshared seal.Secret
}

func marshalOffer(t terms) ([]byte, error) {
	return proto.Marshal(&pb.PacketsOffer{PublicKey: t.key[:], Nonce: t.nonce, Trains: t.trains})
}

func parseOffer(message []byte) (terms, error) {
	var m pb.PacketsOffer
	if err := proto.Unmarshal(message, &m); err != nil {
		return terms{}, fmt.Errorf("reading an offer: %w", err)
	}
	if len(m.PublicKey) != len(seal.PublicKey{}) {
		return terms{}, fmt.Errorf("a WireGuard key has %d bytes, not %d", len(seal.PublicKey{}), len(m.PublicKey))
	}
	return terms{key: seal.PublicKey(m.PublicKey), nonce: m.Nonce, trains: m.Trains}, nil
}

func readOffer(s *Stream) (*offer, error) {
	if err := s.SetDeadline(time.Now().Add(offerTimeout)); err != nil {
		return nil, err
	}
	message, err := s.messages.next(s, maxFrame)
	if err != nil {
		return nil, err
	}
	o := &offer{stream: s}
	if o.terms, err = parseOffer(message); err != nil {
		return nil, err
	}
	o.version = s.header.Version
	if o.preshared, err = s.Exporter(presharedKeyLabel); err != nil {
		return nil, err
	}
	s.started.Store(true)
	return o, s.SetDeadline(time.Time{})
}
