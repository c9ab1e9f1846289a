package identity

import (
	"crypto/ecdh"
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/sha512"
	"fmt"

	"filippo.io/edwards25519"
)

// A Purpose keeps one use of a key apart from every other: what is signed or
// derived for one purpose is worthless for the next. It has 1 to 255 bytes.
type Purpose string

func (p Purpose) options() *ed25519.Options { return &ed25519.Options{Context: string(p)} }

// A Seed is the whole secret of a Key.
type Seed [ed25519.SeedSize]byte

// A Key is the private half of an ID. It prints as its ID, never as its secret.
type Key struct {
	private ed25519.PrivateKey
}

// NewKey draws a key.
func NewKey() Key {
	var seed Seed
	rand.Read(seed[:])
	return KeyFromSeed(seed)
}

// KeyFromSeed returns the key that seed stands for.
func KeyFromSeed(seed Seed) Key { return Key{ed25519.NewKeyFromSeed(seed[:])} }

// Seed returns the secret to store.
func (k Key) Seed() Seed { return Seed(k.private.Seed()) }

// ID returns the public half.
func (k Key) ID() ID { return ID(k.private[ed25519.SeedSize:]) }

// Format implements [fmt.Formatter].
func (k Key) Format(f fmt.State, _ rune) { _, _ = fmt.Fprintf(f, "key of %s", k.ID().Short()) }

// Sign signs message with Ed25519ctx (RFC 8032).
func (k Key) Sign(purpose Purpose, message []byte) []byte {
	return must(k.private.Sign(nil, message, purpose.options()))
}

// Derive returns a secret that only the holder of k can compute.
func (k Key) Derive(purpose Purpose) [32]byte { return derive(k.private.Seed(), purpose) }

// Agree returns a secret that only the holders of k and of peer's key can
// compute: X25519 over the Montgomery forms of both keys, then HKDF.
func (k Key) Agree(purpose Purpose, peer ID) ([32]byte, error) {
	point, err := new(edwards25519.Point).SetBytes(peer[:])
	if err != nil {
		return [32]byte{}, fmt.Errorf("%s is not a public key: %w", peer.Short(), err)
	}
	scalar := sha512.Sum512(k.private.Seed())
	ours := must(ecdh.X25519().NewPrivateKey(scalar[:32]))
	shared, err := ours.ECDH(must(ecdh.X25519().NewPublicKey(point.BytesMontgomery())))
	if err != nil {
		return [32]byte{}, fmt.Errorf("%s is a weak key: %w", peer.Short(), err)
	}
	return derive(shared, purpose), nil
}

func derive(secret []byte, purpose Purpose) [32]byte {
	return [32]byte(must(hkdf.Key(sha256.New, secret, nil, string(purpose), 32)))
}

// must is for calls that fail only on arguments of the wrong size.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
