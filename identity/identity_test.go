package identity

import (
	"crypto/tls"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The key is the first test vector of RFC 8032.
var key = KeyFromSeed(Seed(must(hex.DecodeString("9d61b19deffd5a60ba844af492ec2cc44449c5697b326919703bac031cae7f60"))))

const (
	goldenID      = "25njqamcweflpvkl73j4szahhihoc4xt3ktcgjnpaingr5yhkena"
	goldenSession = "usy475opjkgws2z7tg6rzxisp4"
)

func TestGolden(t *testing.T) {
	assert.Equal(t, goldenID, key.ID().String())
	assert.Equal(t, goldenSession, SessionOf(key.ID()).String())
	assert.Equal(t, "d5d96aa6302b58f2ba3e4cdbb346a3e82e3d522fd507e7015a6f665ddcfe0b2e", fmt.Sprintf("%x", key.Derive("test")))
	other := KeyFromSeed(Seed{})
	for _, secret := range [][32]byte{must(key.Agree("test", other.ID())), must(other.Agree("test", key.ID()))} {
		assert.Equal(t, "6c328fcde79f2fa17b365ab41158035d13d168f84efa4584db3c2abac2461a5b", hex.EncodeToString(secret[:]))
	}
}

func TestASignatureHoldsForOnePurposeMessageAndKey(t *testing.T) {
	signature := key.Sign("one", []byte("m"))
	assert.True(t, key.ID().Verify("one", []byte("m"), signature))
	assert.False(t, key.ID().Verify("two", []byte("m"), signature))
	assert.False(t, key.ID().Verify("one", []byte("n"), signature))
	assert.False(t, key.ID().Verify("one", []byte("m"), signature[1:]))
	assert.False(t, NewKey().ID().Verify("one", []byte("m"), signature))
}

func TestAgreeRefusesBadKeys(t *testing.T) {
	for _, id := range []ID{{}, {1}, {2}} { // of order 4, of order 1, and off the curve
		_, err := key.Agree("test", id)
		assert.Error(t, err, id)
	}
}

func TestAKeyNeverPrintsItsSecret(t *testing.T) {
	for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%x"} {
		assert.Equal(t, "key of "+goldenID[:8], fmt.Sprintf(verb, key))
	}
}

func TestTLS(t *testing.T) {
	for _, verdict := range []error{nil, errors.New("a stranger")} {
		var sawClient, sawServer ID
		other := NewKey()
		near, far := net.Pipe()
		client := tls.Client(near, other.TLS(func(id ID) error { sawServer = id; return nil }, "test"))
		server := tls.Server(far, key.TLS(func(id ID) error { sawClient = id; return verdict }, "test"))
		done := make(chan struct{})
		go func() {
			defer close(done)
			_ = client.Handshake()
			_ = near.Close()
		}()
		assert.ErrorIs(t, server.Handshake(), verdict)
		_ = far.Close()
		<-done
		assert.Equal(t, []ID{other.ID(), key.ID()}, []ID{sawClient, sawServer})
		assert.Equal(t, tls.X25519MLKEM768, server.ConnectionState().CurveID)
	}
}

func FuzzText(f *testing.F) {
	for _, seed := range []string{goldenID, goldenSession, goldenID[1:], "", "\x1b[0m"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		var id, sameID ID
		if id.UnmarshalText(text) == nil {
			require.NoError(t, sameID.UnmarshalText(must(id.MarshalText())))
		}
		assert.Equal(t, sameID, id)
		var session, sameSession Session
		if session.UnmarshalText(text) == nil {
			require.NoError(t, sameSession.UnmarshalText(must(session.MarshalText())))
		}
		assert.Equal(t, sameSession, session)
	})
}
