package guest

import (
	"crypto/ecdh"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"net/netip"
	"strings"
)

const (
	// MTU is a guest's. Stock WireGuard does not adapt to a path, and this fits
	// mobile networks.
	MTU = 1280
	// keepalive, in seconds, holds a guest's NAT open so that members can call it.
	keepalive = 25
)

// A PublicKey is WireGuard's.
type PublicKey [32]byte

// A PrivateKey is WireGuard's. It prints as its public key.
type PrivateKey struct{ secret [32]byte }

// NewKey draws a key.
func NewKey() PrivateKey {
	var secret [32]byte
	rand.Read(secret[:])
	return KeyFrom(secret)
}

// KeyFrom makes a key of random bytes, clamped as `wg genkey` does.
func KeyFrom(secret [32]byte) PrivateKey {
	secret[0] &= 248
	secret[31] = secret[31]&127 | 64
	return PrivateKey{secret}
}

// Public returns the public half.
func (k PrivateKey) Public() PublicKey {
	key, _ := ecdh.X25519().NewPrivateKey(k.secret[:]) // any 32 bytes will do
	return PublicKey(key.PublicKey().Bytes())
}

// Format implements fmt.Formatter.
func (k PrivateKey) Format(f fmt.State, _ rune) { fmt.Fprint(f, k.Public()) }

func (k PublicKey) String() string { return base64.StdEncoding.EncodeToString(k[:]) }

// A Profile is all that a WireGuard app needs to be a guest.
type Profile struct {
	Key        PrivateKey
	IPv4, IPv6 netip.Addr
	Gateway    PublicKey
	Endpoint   string // host:port
	Networks   []netip.Prefix
	// NameServer, if valid, takes the app's lookups, and Domain is then searched.
	NameServer netip.Addr
	Domain     string
}

// Text returns the profile in wg-quick's format, private key and all, without a
// last newline.
func (p Profile) Text() string {
	networks := make([]string, len(p.Networks))
	for i, network := range p.Networks {
		networks[i] = network.String()
	}
	names := ""
	if p.NameServer.IsValid() {
		names = fmt.Sprintf("DNS = %s, %s\n", p.NameServer, p.Domain)
	}
	return fmt.Sprintf(`[Interface]
PrivateKey = %s
Address = %s/32, %s/128
MTU = %d
%s
[Peer]
PublicKey = %s
Endpoint = %s
AllowedIPs = %s
PersistentKeepalive = %d`, base64.StdEncoding.EncodeToString(p.Key.secret[:]), p.IPv4, p.IPv6, MTU, names, p.Gateway, p.Endpoint, strings.Join(networks, ", "), keepalive)
}
