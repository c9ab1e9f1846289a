package roster

import (
	"errors"

	"google.golang.org/protobuf/proto"

	"tunneld/identity"
	"tunneld/internal/wire/pb"
)

// MaxAdminProof is the most bytes in the result of [Roster.AdminProof].
const MaxAdminProof = maxActsSize

var errNoAdmin = errors.New("it is no admin of the session")

// AdminProof shows who the admins are, and nothing of other members. It is nil at level 1.
func (r *Roster) AdminProof() (proof []byte) {
	if r.team != nil {
		for _, a := range r.team.acts.all() {
			proof = append(proof, a.signed...)
		}
	}
	return proof
}

// CheckAdminProof lets a machine that has only an invite, with these pins, tell an admin
// from a stranger that a server has named.
func CheckAdminProof(proof []byte, session identity.Session, pins []uint64, admin identity.ID) error {
	var update pb.RosterUpdate
	if len(proof) > MaxAdminProof || proto.Unmarshal(proof, &update) != nil || len(update.Acts) > 2*MaxActs {
		return ErrMalformed
	}
	var list []*act
	for _, record := range update.Acts {
		b, _ := proto.Marshal(record) // fields of bytes cannot fail
		a, err := verifyAct(b)
		if err != nil {
			return err
		}
		list = append(list, a)
	}
	valid, _, err := (*acts)(nil).with(session, list)
	if err != nil {
		return err
	}
	if r := (&Roster{team: &team{acts: valid}}); !r.HasPins(pins) || valid.grantOf(admin) == nil {
		return errNoAdmin
	}
	return nil
}
