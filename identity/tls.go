package identity

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"math/big"
)

// TLS returns a TLS 1.3 configuration, for either end, in which both ends
// prove their keys and the key exchange is post-quantum. The handshake fails
// unless accept returns nil for the other end. Certificates only carry the
// keys: no authority, name or clock has a say.
func (k Key) TLS(accept func(ID) error, protocols ...string) *tls.Config {
	template := &x509.Certificate{SerialNumber: big.NewInt(1)}
	der := must(x509.CreateCertificate(rand.Reader, template, template, k.private.Public(), k.private))
	return &tls.Config{
		Certificates:           []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: k.private}},
		MinVersion:             tls.VersionTLS13,
		CurvePreferences:       []tls.CurveID{tls.X25519MLKEM768},
		NextProtos:             protocols,
		ServerName:             "tunneld",
		ClientAuth:             tls.RequireAnyClientCert,
		SessionTicketsDisabled: true,
		InsecureSkipVerify:     true, //nolint:gosec // VerifyConnection checks the key itself.
		VerifyConnection: func(state tls.ConnectionState) error {
			id, err := FromTLS(state)
			if err != nil {
				return err
			}
			return accept(id)
		},
	}
}

// FromTLS returns the ID of the other end of a TLS connection.
func FromTLS(state tls.ConnectionState) (ID, error) {
	if len(state.PeerCertificates) == 1 {
		if key, ok := state.PeerCertificates[0].PublicKey.(ed25519.PublicKey); ok {
			return IDFromBytes(key)
		}
	}
	return ID{}, errors.New("the other end did not present one Ed25519 key")
}
