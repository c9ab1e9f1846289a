package seal

import (
	"errors"
	"math/bits"
)

const (
	// MaxPieces is the most pieces that a packet can be sent in.
	MaxPieces = 32
	// maxPartials is how many packets of a lane may be incomplete at once.
	maxPartials = 4
)

// Why a piece, or an earlier packet, was given up.
var (
	ErrBadPiece   = errors.New("it does not fit with the other pieces of its packet")
	ErrIncomplete = errors.New("an earlier packet lacks a piece, and has lost its place")
)

// pieces joins packets again. Every piece is authentic, so nobody but the sender can
// cost a packet its place.
type pieces [maxPartials]partial

type partial struct {
	first uint64 // the counter of piece 0
	count uint8
	have  uint32 // a bit for each piece; 0 while the place is free
	data  []byte // the pieces, in the order that they came
	spans [MaxPieces]struct{ from, to uint16 }
}

// join appends to dst the packet that piece completes, if any.
func (ps *pieces) join(dst []byte, counter uint64, l Label, piece []byte) (_ []byte, err error) {
	if l.Pieces < 2 || l.Pieces > MaxPieces || l.Piece >= l.Pieces {
		return nil, ErrBadPiece
	}
	first := counter - uint64(l.Piece)
	p := ps.place(first)
	if p.have != 0 && p.first != first {
		p.have, err = 0, ErrIncomplete
	}
	if p.have == 0 {
		p.first, p.count, p.data = first, l.Pieces, p.data[:0]
	}
	if p.count != l.Pieces || len(p.data)+len(piece) > MaxPacket {
		return nil, ErrBadPiece
	}
	span := &p.spans[l.Piece]
	span.from, span.to = uint16(len(p.data)), uint16(len(p.data)+len(piece))
	p.data = append(p.data, piece...)
	if p.have |= 1 << l.Piece; bits.OnesCount32(p.have) < int(p.count) {
		return nil, err
	}
	p.have = 0
	for _, span := range p.spans[:p.count] {
		dst = append(dst, p.data[span.from:span.to]...)
	}
	return dst, nil
}

// place returns the packet that begins at first, or else a free place, or else the oldest.
func (ps *pieces) place(first uint64) *partial {
	best := &ps[0]
	for i := range ps {
		switch p := &ps[i]; {
		case p.have != 0 && p.first == first:
			return p
		case best.have != 0 && (p.have == 0 || p.first < best.first):
			best = p
		}
	}
	return best
}
