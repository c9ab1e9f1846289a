// Package seal encrypts the IP packets between two members, and agrees on the keys.
// It does no I/O.
//
// A sealed datagram has the shape of WireGuard's transport message:
//
//	4 | label (3) | receiver's index (4) | counter (8) | ciphertext | tag (16)
//
// Under keys from [WireGuard] the label is zero, and it is exactly that message.
// Under keys from an [Attempt] the first four bytes are the associated data.
package seal

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"sync/atomic"
	"time"

	"github.com/flynn/noise"
	"golang.org/x/crypto/chacha20poly1305"
	"golang.zx2c4.com/wireguard/replay"

	"tunneld/internal/wire"
)

const (
	typePacket = 4
	headerSize = 16
	// Overhead is what sealing adds to a packet.
	Overhead = headerSize + chacha20poly1305.Overhead
	// MaxPacket is the size of the largest packet. Any larger one is a train.
	MaxPacket = wire.MinTrain - 1

	// Lanes is how many sequences of datagrams share one set of keys. Each keeps its own
	// order, so that several goroutines can seal, and several open, without a lock.
	Lanes = 8
	// unsummedBit shares the label's first byte with the lane.
	unsummedBit = 0x80

	// AES-GCM may seal 2^39 bytes with one key (RFC 9001, appendix B.1), and a
	// datagram has under 2^15. ChaCha20 has WireGuard's limit.
	aesLimit, chachaLimit = 1 << 24, 1 << 60
)

// Why a datagram did not open.
var (
	ErrForged   = errors.New("it is not authentic")
	ErrReplayed = errors.New("it has been seen before, or is too old to tell")
)

var le = binary.LittleEndian

// An Index names one end's set of keys in the datagrams that it is sent.
type Index uint32

func newIndex() Index {
	var b [4]byte
	rand.Read(b[:])
	return Index(le.Uint32(b[:]))
}

// A Label says what a datagram holds.
type Label struct {
	Lane uint8
	// Unsummed marks a TCP or UDP packet whose checksum is left to fill in.
	Unsummed bool
	// Piece and Pieces place a part of a packet that its path cannot carry whole. The
	// parts have consecutive counters. Pieces is 0 for a whole packet.
	Piece, Pieces uint8
}

// An Address is what can be read of a datagram without opening it.
type Address struct {
	Index Index
	Lane  uint8
}

// AddressOf reports false for what is not a sealed packet.
func AddressOf(datagram []byte) (Address, bool) {
	if len(datagram) < Overhead || datagram[0] != typePacket {
		return Address{}, false
	}
	return Address{Index(le.Uint32(datagram[4:])), datagram[1] % Lanes}, true
}

// Keys are the outcome of one handshake: a key for each direction.
type Keys struct {
	local, remote Index
	send, receive cipher.AEAD
	labelled      bool
	limit         uint64
	made          time.Time
	used          chan struct{}

	sealed atomic.Uint64 // the next counter
	lanes  [Lanes]lane
}

// A lane is what the receiver keeps of one sequence of datagrams.
type lane struct {
	nonce  [chacha20poly1305.NonceSize]byte // here, so that Open does not allocate
	window *replay.Filter                   // nil until a datagram has opened
	pieces *pieces
	_      [32]byte // fills a cache line
}

// A suite is what two ends have agreed on besides the keys.
type suite struct{ labelled, aes bool }

func newKeys(s suite, local, remote Index, send, receive *noise.CipherState) *Keys {
	k := &Keys{
		local: local, remote: remote, send: s.aead(send.UnsafeKey()), receive: s.aead(receive.UnsafeKey()),
		labelled: s.labelled, limit: chachaLimit, made: time.Now(), used: make(chan struct{}),
	}
	if s.aes {
		k.limit = aesLimit
	}
	return k
}

// aead ignores errors, which only a key of another size causes.
func (s suite) aead(key [32]byte) cipher.AEAD {
	if s.aes {
		block, _ := aes.NewCipher(key[:])
		aead, _ := cipher.NewGCM(block)
		return aead
	}
	aead, _ := chacha20poly1305.New(key[:])
	return aead
}

// Index returns the index of the datagrams that k opens.
func (k *Keys) Index() Index { return k.local }

// Labelled reports whether datagrams may have a Label other than the zero one.
func (k *Keys) Labelled() bool { return k.labelled }

// Age returns the time since the handshake.
func (k *Keys) Age() time.Duration { return time.Since(k.made) }

// Worn reports whether k has sealed half of what it may.
func (k *Keys) Worn() bool { return k.sealed.Load() >= k.limit/2 }

// Used is closed once a datagram of the first lane has opened.
func (k *Keys) Used() <-chan struct{} { return k.used }

// Reserve returns the first of n counters, which nobody else is given. It reports
// false once k has sealed all that it may.
func (k *Keys) Reserve(n int) (first uint64, ok bool) {
	end := k.sealed.Add(uint64(n))
	return end - uint64(n), end <= k.limit
}

// Seal appends a datagram to dst, which must not overlap packet. A counter from
// Reserve serves once.
func (k *Keys) Seal(dst []byte, counter uint64, l Label, packet []byte) []byte {
	if l.Unsummed {
		l.Lane |= unsummedBit
	}
	at := len(dst)
	// Until the index is filled in, the header ends with the nonce.
	dst = le.AppendUint64(append(dst, typePacket, l.Lane, l.Piece, l.Pieces, 0, 0, 0, 0), counter)
	dst = k.send.Seal(dst, dst[at+4:], packet, k.associated(dst[at:]))
	le.PutUint32(dst[at+4:], uint32(k.remote))
	return dst
}

func (k *Keys) associated(datagram []byte) []byte {
	if k.labelled {
		return datagram[:4]
	}
	return nil
}

// Open puts a datagram's packet in dst, an empty slice that must not overlap it. The
// packet is empty for a keepalive, and for a piece that completes none. A datagram
// must have an Address, and one goroutine at a time may open those of a lane.
func (k *Keys) Open(dst, datagram []byte) (packet []byte, l Label, err error) {
	if !k.labelled && le.Uint32(datagram) != typePacket {
		return nil, l, ErrForged
	}
	l = Label{datagram[1] % Lanes, datagram[1]&unsummedBit != 0, datagram[2], datagram[3]}
	lane, counter := &k.lanes[l.Lane], le.Uint64(datagram[8:])
	le.PutUint64(lane.nonce[4:], counter)
	if packet, err = k.receive.Open(dst, lane.nonce[:], datagram[headerSize:], k.associated(datagram)); err != nil {
		return nil, l, ErrForged
	}
	if lane.window == nil {
		lane.window = new(replay.Filter)
		if l.Lane == 0 {
			close(k.used)
		}
	}
	if !lane.window.ValidateCounter(counter, k.limit) {
		return nil, l, ErrReplayed
	}
	if l.Pieces == 0 {
		return packet, l, nil
	}
	if lane.pieces == nil {
		lane.pieces = new(pieces)
	}
	packet, err = lane.pieces.join(dst, counter, l, packet)
	return packet, l, err
}
