package wire

import (
	"encoding/hex"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"tunneld/identity"
)

func unhex(fields string) []byte {
	b, _ := hex.DecodeString(strings.ReplaceAll(fields, " ", ""))
	return b
}

var (
	goldenHello = unhex("10 03 0000000000000001 aa00000000000000000000000000000000000000000000000000000000000000" +
		"0000000000000002 0000000000000003 cc000000000000000000000000000000 e5cbeb82625939c3cbda8fa8bb04eea6")
	goldenHelloBack = unhex("11 0000000000000001 00000000000000000000ffffc6120102 17db" +
		"cc000000000000000000000000000000 0000000000000004 17dd 01")
	goldenRelay = unhex("12 aa00000000000000000000 6869")
)

func TestGoldenHello(t *testing.T) {
	hello := Hello{Flags: HelloBind | HelloCrossed, Nonce: 1, Node: identity.ID{0xaa}, Boot: 2, Seq: 3, Cookie: MAC{0xcc}}
	hello.MAC = hello.Sum([32]byte{})
	assert.Equal(t, goldenHello, hello.Marshal())
	parsed, ok := ParseHello(append(hello.Marshal(), "a later field"...))
	assert.True(t, ok)
	assert.Equal(t, hello, parsed)
	assert.True(t, parsed.MAC.Equal(parsed.Sum([32]byte{})))
	assert.False(t, parsed.MAC.Equal(parsed.Sum([32]byte{1})))
}

func TestGoldenHelloBack(t *testing.T) {
	observed := AddrOf(netip.MustParseAddrPort("198.18.1.2:6107"))
	back := HelloBack{Nonce: 1, Observed: observed, Cookie: MAC{0xcc}, Binding: 4, OtherPort: 6109, Features: FeatureNotes}
	assert.Equal(t, goldenHelloBack, back.Marshal())
	assert.Less(t, len(back.Marshal()), len(Hello{}.Marshal()), "a server must not amplify")

	released, ok := ParseHelloBack(goldenHelloBack[:len(goldenHelloBack)-1])
	assert.True(t, ok)
	back.Features = 0
	assert.Equal(t, back, released)
}

func TestGoldenRelay(t *testing.T) {
	assert.Equal(t, goldenRelay, append(AppendRelayHeader(nil, TagOf(identity.ID{0xaa})), "hi"...))
}

func TestAddr(t *testing.T) {
	for _, ap := range []netip.AddrPort{{}, netip.MustParseAddrPort("10.0.0.1:1"), netip.MustParseAddrPort("[fd00::1]:2")} {
		assert.Equal(t, ap, AddrOf(ap).AddrPort())
	}
}

func TestTypesAreApart(t *testing.T) {
	ours := []Type{TypeHello, TypeHelloBack, TypeRelay, TypeFragment, TypeNote, TypeForward, TypePing, TypePingBack, TypeSyn, TypeSynAck, TypeOffer}
	assert.Equal(t, []Type{0x10, 0x11, 0x12, 0x13, 0x14, 0x15, 0x20, 0x21, 0x22, 0x23, 0x24}, ours)
	for _, kind := range ours {
		assert.False(t, kind.QUIC() || kind.WireGuard())
	}
}

// FuzzParse checks that each parser accepts exactly what has its type and
// length, and loses nothing of it.
func FuzzParse(f *testing.F) {
	for _, golden := range [][]byte{goldenHello, goldenHelloBack, goldenRelay} {
		for _, cut := range []int{0, 1, 2, len(golden)} {
			f.Add(golden[:len(golden)-cut])
		}
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		check := func(kind Type, least int, ok bool, encoded []byte) {
			assert.Equal(t, len(b) >= least && Type(b[0]) == kind, ok)
			if ok {
				assert.Equal(t, b[:len(encoded)], encoded)
			}
		}
		hello, ok := ParseHello(b)
		check(TypeHello, len(goldenHello), ok, hello.Marshal())
		back, ok := ParseHelloBack(b)
		check(TypeHelloBack, len(goldenHelloBack)-1, ok, back.Marshal()[:min(len(b), len(goldenHelloBack))])
		tag, payload, ok := ParseRelay(b)
		check(TypeRelay, RelayHeaderSize+1, ok, append(AppendRelayHeader(nil, tag), payload...))
	})
}
