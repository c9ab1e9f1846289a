package roster

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"tunneld/identity"
	"tunneld/internal/wire/pb"
)

const actPurpose identity.Purpose = "tunneld roster act v1"

// An act is a signed statement on who may sign. Its kind says which fields count.
type act struct {
	id      hash
	kind    pb.RosterAct_Kind
	signer  identity.ID
	under   hash
	subject identity.ID
	time    time.Time
	role    Role
	lane    uint32
	keeps   []hash
	number  uint64
	ranges  ranges
	copy    Stamp
	signed  Update // of this act alone
}

func signAct(key identity.Key, in *pb.RosterAct) (*act, error) {
	body, err := proto.MarshalOptions{Deterministic: true}.Marshal(in)
	if err != nil {
		return nil, err
	}
	return newAct(body, key.ID(), key.Sign(actPurpose, body))
}

// verifyAct reads a RosterRecord. Whether its signer had the right is for [acts.with].
func verifyAct(b []byte) (*act, error) {
	const maxActSize = 64 << 10
	var rec pb.RosterRecord
	if len(b) > maxActSize || proto.Unmarshal(b, &rec) != nil {
		return nil, ErrMalformed
	}
	signer, err := identity.IDFromBytes(rec.Signer)
	if err != nil || !signer.Verify(actPurpose, rec.Body, rec.Signature) {
		return nil, ErrForged
	}
	return newAct(rec.Body, signer, rec.Signature)
}

func newAct(body []byte, signer identity.ID, signature []byte) (*act, error) {
	var (
		in pb.RosterAct
		d  decoder
	)
	d.unmarshal(body, &in)
	a := &act{
		id: sha256.Sum256(slices.Concat(signer[:], body)), kind: in.Kind, signer: signer, subject: d.id(in.Subject),
		time: decodeTime(in.Time), role: RoleFull, lane: in.Lane % lanes, number: in.Number, copy: decodeStamp(in.Copy),
	}
	if in.AdmitOnly && a.kind == pb.RosterAct_GRANT {
		a.role = RoleAdmit
	}
	for _, id := range in.Keeps {
		a.keeps = append(a.keeps, d.id(id))
	}
	switch a.kind {
	case pb.RosterAct_FOUNDING:
		a.ranges = d.ranges(in.Ranges)
	case pb.RosterAct_GRANT, pb.RosterAct_REVOCATION, pb.RosterAct_RECOVERY_KEY, pb.RosterAct_RECOVERY:
		a.under = d.id(in.Under)
	default:
		d.check(errUnknownKind)
	}
	if d.err != nil {
		return nil, fmt.Errorf("%w: an act: %w", ErrMalformed, d.err)
	}
	var err error
	a.signed, err = proto.Marshal(&pb.RosterUpdate{Acts: []*pb.RosterRecord{{Body: body, Signer: signer[:], Signature: signature}}})
	return a, err
}

func (a *act) is(kind pb.RosterAct_Kind) bool { return a.kind == kind }

// pin is what an invite holds of the act.
func (a *act) pin() uint64 { return binary.BigEndian.Uint64(a.id[:]) }
