package invite

import (
	"crypto/ed25519"
	"crypto/sha256"
	"errors"
	"slices"

	"tunneld/identity"
	"tunneld/internal/session/roster"
)

const (
	keyPurpose   identity.Purpose = "tunneld invite key v1"
	passPurpose  identity.Purpose = "tunneld invite pass v1"
	proofPurpose identity.Purpose = "tunneld invite proof v1"
)

// PassSize is the length of a pass.
const PassSize = len(identity.ID{}) + ed25519.SignatureSize

// ErrUnproven means that a pass or a proof was not made from the invite's secret.
var ErrUnproven = errors.New("the joiner did not prove that it holds the invite")

func (inv Invite) key() identity.Key {
	return identity.KeyFromSeed(sha256.Sum256(slices.Concat([]byte(keyPurpose), inv.Host[:], inv.Secret[:])))
}

// Key returns the public key under which the roster lists the invite.
func (inv Invite) Key() identity.ID { return inv.key().ID() }

// Pass returns what joiner shows to be let through to the host. It may travel
// in the clear, since it is worthless without joiner's key.
func (inv Invite) Pass(joiner identity.ID) []byte { return newPass(inv.key(), joiner, inv.Session()) }

// AdminPass is a pass that an admin's own key makes. It admits nobody, but lets the
// holder of a backup see whether that admin is online without taking its place.
func AdminPass(admin identity.Key, visitor identity.ID, session identity.Session) []byte {
	return newPass(admin, visitor, session)
}

func newPass(key identity.Key, joiner identity.ID, session identity.Session) []byte {
	id := key.ID()
	return slices.Concat(id[:], key.Sign(passPurpose, slices.Concat(joiner[:], session[:])))
}

// CheckPass returns the key of the invite that made pass for this joiner and
// session. Anyone can make up an invite: the caller looks the key up in the roster.
func CheckPass(pass []byte, joiner identity.ID, session identity.Session) (identity.ID, error) {
	if len(pass) != PassSize {
		return identity.ID{}, ErrUnproven
	}
	key := identity.ID(pass)
	if !key.Verify(passPurpose, slices.Concat(joiner[:], session[:]), pass[len(key):]) {
		return identity.ID{}, ErrUnproven
	}
	return key, nil
}

// Prove shows the secret to the host, on the one link that has this TLS exporter.
func (inv Invite) Prove(exporter []byte) []byte { return inv.key().Sign(proofPurpose, exporter) }

// CheckProof checks the result of Prove.
func CheckProof(inviteKey identity.ID, exporter, proof []byte) error {
	if len(exporter) == 0 || !inviteKey.Verify(proofPurpose, exporter, proof) {
		return ErrUnproven
	}
	return nil
}

// Vouch lets one admin show every node that joiner holds the invite.
func (inv Invite) Vouch(joiner, admin identity.ID, position uint64) []byte {
	return inv.key().Sign(roster.VoucherPurpose, roster.VoucherText(joiner, admin, position))
}
