package roster

import (
	"crypto/sha256"
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"tunneld/identity"
	"tunneld/internal/wire/pb"
)

const entryPurpose identity.Purpose = "tunneld roster entry v1"

// A record is an entry that bears the host's signature.
type record struct {
	mark
	signer identity.ID
	entry  *pb.RosterEntry
	signed Update // of this record alone
}

func (rec record) isSnapshot() bool { return len(rec.entry.Previous) == 0 }

func sign(key identity.Key, entry *pb.RosterEntry) (record, error) {
	body, err := proto.MarshalOptions{Deterministic: true}.Marshal(entry)
	if err != nil {
		return record{}, err
	}
	return newRecord(entry, body, key.ID(), key.Sign(entryPurpose, body))
}

// newRecord wraps body afresh, so that nothing unsigned is ever passed on.
func newRecord(entry *pb.RosterEntry, body []byte, signer identity.ID, signature []byte) (record, error) {
	signed, err := proto.Marshal(&pb.RosterUpdate{
		Records: []*pb.RosterRecord{{Body: body, Signer: signer[:], Signature: signature}},
	})
	return record{mark{Stamp{entry.Epoch, entry.Seq}, sha256.Sum256(body)}, signer, entry, signed}, err
}

// verify reads one RosterRecord, and looks at its body only if the host signed it.
func verify(session identity.Session, b []byte) (record, error) {
	var rec pb.RosterRecord
	if proto.Unmarshal(b, &rec) != nil {
		return record{}, ErrMalformed
	}
	signer, err := identity.IDFromBytes(rec.Signer)
	if err != nil || identity.SessionOf(signer) != session || !signer.Verify(entryPurpose, rec.Body, rec.Signature) {
		return record{}, ErrForged
	}
	entry := new(pb.RosterEntry)
	if proto.Unmarshal(rec.Body, entry) != nil || entry.Epoch == 0 || entry.Seq == 0 {
		return record{}, ErrMalformed
	}
	return newRecord(entry, rec.Body, signer, rec.Signature)
}

// each shows visit the fields of u one at a time, so that junk and repeats are
// refused before they cost memory.
func (u Update) each(visit func(field protowire.Number, value []byte) error) error {
	if len(u) > MaxUpdateSize {
		return fmt.Errorf("%w: it has more than %d bytes", ErrMalformed, MaxUpdateSize)
	}
	for len(u) > 0 {
		number, kind, size := protowire.ConsumeField(u)
		if size < 0 {
			return ErrMalformed
		}
		field := u[:size]
		if u = u[size:]; kind != protowire.BytesType {
			continue
		}
		_, _, tagSize := protowire.ConsumeTag(field)
		value, _ := protowire.ConsumeBytes(field[tagSize:])
		if err := visit(number, value); err != nil {
			return err
		}
	}
	return nil
}

// records returns the verified level 1 chain that u holds.
func (u Update) records(session identity.Session) (chain []record, err error) {
	const recordsField = 1
	err = u.each(func(field protowire.Number, value []byte) error {
		if field != recordsField {
			return nil
		}
		rec, err := verify(session, value)
		if err == nil && len(chain) > 0 && !rec.follows(chain[len(chain)-1].mark) {
			err = fmt.Errorf("%w: its entries are not a chain", ErrMalformed)
		}
		chain = append(chain, rec)
		return err
	})
	return chain, err
}

func (rec record) follows(m mark) bool {
	return rec.Stamp == Stamp{m.Epoch, m.Seq + 1} && string(rec.entry.Previous) == string(m.hash[:])
}
