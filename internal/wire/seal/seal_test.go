package seal

import (
	"bytes"
	"encoding/hex"
	"slices"
	"testing"

	"github.com/flynn/noise"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func agree(t require.TestingT) (a, b *Keys) {
	attempt, first, err := Begin(Secret{1})
	require.NoError(t, err)
	b, second, err := Answer(Secret{1}, first)
	require.NoError(t, err)
	a, err = attempt.Finish(second)
	require.NoError(t, err)
	return a, b
}

func seal(k *Keys, l Label, packet string) []byte {
	counter, _ := k.Reserve(1)
	return k.Seal(nil, counter, l, []byte(packet))
}

// fixed returns keys that open what they seal.
func fixed(s suite) *Keys {
	key := noise.UnsafeNewCipherState(handshakeSuite, [32]byte{1}, 0)
	return newKeys(s, 7, 7, key, key)
}

func TestGoldenDatagrams(t *testing.T) {
	for want, s := range map[string]suite{
		"04830102070000000900000000000000c4142afb59b7d605f55f107b7e129495a190": {labelled: true, aes: true},
		"04830102070000000900000000000000a30c84737767532fbe3b83c7160a12f591f6": {labelled: true},
	} {
		assert.Equal(t, want, hex.EncodeToString(fixed(s).Seal(nil, 9, Label{3, true, 1, 2}, []byte("hi"))))
	}
	assert.Equal(t, "0700000001", hex.EncodeToString(wishes{7, true}.marshal()))
}

func TestEachDirectionAndHandshakeHasItsOwnKey(t *testing.T) {
	a, b := agree(t)
	again, _ := agree(t)
	label := Label{Lane: 5, Unsummed: true}
	datagram := seal(a, label, "hello")
	address, _ := AddressOf(datagram)
	assert.Equal(t, Address{b.Index(), 5}, address)
	assert.NotEqual(t, datagram[headerSize:], seal(b, label, "hello")[headerSize:])
	assert.NotEqual(t, datagram[headerSize:], seal(again, label, "hello")[headerSize:])

	packet, got, err := b.Open(nil, datagram)
	require.NoError(t, err)
	assert.Equal(t, "hello", string(packet))
	assert.Equal(t, label, got)
}

func TestAnotherSecretAgreesOnNothing(t *testing.T) {
	_, first, err := Begin(Secret{1})
	require.NoError(t, err)
	_, _, err = Answer(Secret{2}, first)
	assert.Error(t, err)
}

func TestAESNeedsBothEnds(t *testing.T) {
	defer func(had bool) { hasAES = had }(hasAES)
	for _, has := range [][2]bool{{true, true}, {true, false}, {false, true}} {
		hasAES = has[0]
		attempt, first, err := Begin(Secret{})
		require.NoError(t, err)
		hasAES = has[1]
		b, second, err := Answer(Secret{}, first)
		require.NoError(t, err)
		a, err := attempt.Finish(second)
		require.NoError(t, err)
		assert.Equal(t, has[0] && has[1], a.limit == aesLimit)
		_, _, err = b.Open(nil, seal(a, Label{}, "hello"))
		assert.NoError(t, err)
	}
}

func TestAForgeryMovesNoWindow(t *testing.T) {
	for _, s := range []suite{{}, {labelled: true}, {labelled: true, aes: true}} {
		k := fixed(s)
		datagram := seal(k, Label{}, "hello")
		for i := range 8 * len(datagram) {
			forged := slices.Clone(datagram)
			forged[i/8] ^= 1 << (i % 8)
			if address, ok := AddressOf(forged); ok && address.Index == k.Index() {
				_, _, err := k.Open(nil, forged)
				require.ErrorIs(t, err, ErrForged, "bit %d", i)
			}
		}
		_, _, err := k.Open(nil, datagram)
		require.NoError(t, err)
		_, _, err = k.Open(nil, datagram)
		assert.ErrorIs(t, err, ErrReplayed)
	}
}

func TestALaneMayLagFarBehindAnother(t *testing.T) {
	a, b := agree(t)
	late, tooLate := seal(a, Label{Lane: 1}, "late"), seal(a, Label{}, "too late")
	a.Reserve(100_000)
	for _, datagram := range [][]byte{seal(a, Label{}, "early"), late} {
		_, _, err := b.Open(nil, datagram)
		require.NoError(t, err)
	}
	_, _, err := b.Open(nil, tooLate)
	assert.ErrorIs(t, err, ErrReplayed)
}

func TestAESKeysWearOut(t *testing.T) {
	k := fixed(suite{labelled: true, aes: true})
	k.Reserve(aesLimit/2 - 1)
	assert.False(t, k.Worn())
	k.Reserve(1)
	assert.True(t, k.Worn())
	_, ok := k.Reserve(aesLimit / 2)
	assert.True(t, ok)
	_, ok = k.Reserve(1)
	assert.False(t, ok)
}

func inPieces(k *Keys, pieces ...string) (datagrams [][]byte) {
	for i, piece := range pieces {
		datagrams = append(datagrams, seal(k, Label{Piece: uint8(i), Pieces: uint8(len(pieces))}, piece))
	}
	return datagrams
}

func TestPiecesAreJoinedInAnyOrder(t *testing.T) {
	a, b := agree(t)
	one, two := inPieces(a, "on", "e", ""), inPieces(a, "tw", "o")
	var got []string
	for _, datagram := range [][]byte{one[2], two[1], one[0], two[0], one[1]} {
		packet, _, err := b.Open(nil, datagram)
		require.NoError(t, err)
		got = append(got, string(packet))
	}
	assert.Equal(t, []string{"", "", "", "two", "one"}, got)
}

func TestPiecesAreBounded(t *testing.T) {
	a, b := agree(t)
	for i := range maxPartials + 1 {
		_, _, err := b.Open(nil, inPieces(a, "half", "lost")[0])
		assert.Equal(t, i == maxPartials, err == ErrIncomplete) //nolint:errorlint // It is not wrapped.
	}
	half := string(make([]byte, MaxPacket/2+1))
	var err error
	for _, datagram := range inPieces(a, half, half) {
		_, _, err = b.Open(nil, datagram)
	}
	assert.ErrorIs(t, err, ErrBadPiece)
	_, _, err = b.Open(nil, seal(a, Label{Pieces: MaxPieces + 1}, "x"))
	assert.ErrorIs(t, err, ErrBadPiece)
}

// FuzzPieces is a member that labels its pieces as it likes: two bytes each.
func FuzzPieces(f *testing.F) {
	f.Add([]byte{0, 2, 1, 2, 0, 3, 2, 3})
	f.Fuzz(func(t *testing.T, labels []byte) {
		k := fixed(suite{labelled: true})
		for ; len(labels) >= 2; labels = labels[2:] {
			l := Label{Piece: labels[0], Pieces: labels[1]}
			packet, _, _ := k.Open(nil, seal(k, l, string([]byte{l.Piece})))
			if l.Pieces > 0 && len(packet) > 0 {
				require.Len(t, packet, int(l.Pieces))
				require.True(t, slices.IsSorted(packet))
			}
		}
	})
}

func FuzzHandshakes(f *testing.F) {
	_, first, _ := Begin(Secret{1})
	f.Add(first)
	f.Add(append([]byte{1}, make([]byte, 147)...))
	f.Add(append([]byte{2}, make([]byte, 91)...))
	w := NewWireGuard()
	w.Meet(NewWireGuard().PublicKey(), Secret{})
	_, _ = w.Initiate()
	f.Fuzz(func(t *testing.T, message []byte) {
		kept := slices.Clone(message)
		_, _, err := Answer(Secret{2}, message)
		assert.Error(t, err)
		_, _, err = w.Respond(message)
		assert.Error(t, err)
		_, err = w.Finish(message)
		assert.Error(t, err)
		assert.False(t, w.Addressed(message))
		assert.True(t, bytes.Equal(kept, message))
	})
}
