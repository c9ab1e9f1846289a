package roster

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"tunneld/identity"
	"tunneld/internal/wire/pb"
)

// VoucherPurpose is that of an invite's signature over [VoucherText].
const VoucherPurpose identity.Purpose = "tunneld invite voucher v1"

// voucherLife is for how many entries of the admin's chain a voucher is good, so that
// an old one cannot bring a removed key back.
const voucherLife = 256

// ErrAdmitOnly refuses an admit-only admin any other change.
var ErrAdmitOnly = errors.New("an admit-only admin may only redeem invites and remove ephemeral members, or devices that it serves")

// VoucherText is what a joiner signs with its invite, to show every node that an admin
// did not make it up. position is the admin's [Roster.Position].
func VoucherText(joiner, admin identity.ID, position uint64) []byte {
	return binary.BigEndian.AppendUint64(slices.Concat(joiner[:], admin[:]), position)
}

// permits says why c may not hold a change by entry seq, if it may not. earlier is as much of the
// chain as was known before.
func (c *chain) permits(change *pb.RosterChange, earlier *chain, seq uint64) error {
	if e := change.GetEvent(); e != nil && (e.Stamp.GetEpoch() == c.id || c.limited()) &&
		(e.Stamp.GetEpoch() != c.id || e.Stamp.GetSeq() > seq || string(e.By) != string(c.grant.subject[:])) {
		return errors.New("it logs an event under another's name, or for a later entry")
	}
	if !c.limited() {
		return nil
	}
	var allowed bool
	switch kind := change.GetKind().(type) {
	case *pb.RosterChange_Member:
		return c.permitsAdmission(kind.Member, earlier, seq)
	case *pb.RosterChange_Edit: // the merge lets it count only for a member that signed in
		e := kind.Edit
		allowed = proto.Equal(e, &pb.RosterMember{Id: e.GetId(), Person: e.GetPerson(), PersonSet: e.GetPersonSet()})
	case *pb.RosterChange_Removal:
		allowed = kind.Removal.GetEphemeral() // which the merge does not take on trust
	case *pb.RosterChange_Use:
		allowed = kind.Use.GetChain() == c.id && !kind.Use.GetRevoked()
	case *pb.RosterChange_Event:
		allowed = slices.Contains([]EventKind{EventAdmitted, EventRemoved, EventSignedIn, EventLapsed}, EventKind(kind.Event.GetKind()))
	case *pb.RosterChange_LastAddress, *pb.RosterChange_ForgetMember, *pb.RosterChange_ForgetRemoval, *pb.RosterChange_ForgetInvite,
		*pb.RosterChange_Token, *pb.RosterChange_ForgetToken:
		allowed = true
	default: // a set's encoding has these even when they are empty
		allowed = slices.ContainsFunc([]*pb.RosterChange{reach{}.encode(), Policy{}.encode(), Silence{}.encode(), origin{}.encode()},
			func(empty *pb.RosterChange) bool { return proto.Equal(empty, change) })
	}
	if !allowed {
		return ErrAdmitOnly
	}
	return nil
}

func (c *chain) permitsAdmission(in *pb.RosterMember, earlier *chain, seq uint64) error {
	var d decoder
	m := d.member(in)
	if d.err != nil {
		return d.err
	}
	if known := earlier.admissions.get(&m); known != nil {
		if !proto.Equal(known.encode().GetMember(), in) {
			return fmt.Errorf("it changes %s, but %w", known.Name, ErrAdmitOnly)
		}
		return nil
	}
	plain := Member{ID: m.ID, Name: m.Name, Joined: m.Joined, Software: m.Software, Person: m.Person, offset: m.offset, joining: m.joining}
	if m.Guest != nil {
		plain.ID, plain.Guest = GuestID(m.Guest.Key), &Guest{Key: m.Guest.Key, Gateway: c.grant.subject}
	}
	switch j := m.joining; {
	case !proto.Equal(plain.encode().GetMember(), in), m.Guest != nil && j == nil:
		return ErrAdmitOnly
	case j == nil || !j.invite.Verify(VoucherPurpose, VoucherText(m.ID, c.grant.subject, j.position), j.voucher):
		return fmt.Errorf("no invite vouches for %s", m.Name)
	case j.position >= seq || j.position+voucherLife < earlier.last().Seq:
		return fmt.Errorf("the voucher of %s is out of date", m.Name)
	}
	return nil
}

// checkDrops says why after cannot replace before among t's chains, if it cannot. byFull
// is what full admins did in the same update, which may include removals that they have
// forgotten by now.
func (t *team) checkDrops(before, after *chain, old *Roster, byFull touched) error {
	for removal := range before.removals.all() {
		if after.removals.has(removal) || !old.Removed(removal.ID) {
			continue
		}
		if claim, removed := t.claim(removal.ID); claim != nil && removed == nil {
			return fmt.Errorf("%w: %s forgets the removal of %s", ErrGap, after.grant.subject.Short(), removal.Name)
		}
	}
	if !after.limited() {
		return nil
	}
	for m := range before.admissions.all() {
		if now := after.admissions.get(&m); now != nil && !proto.Equal(now.encode(), m.encode()) {
			return fmt.Errorf("%w: %s changes %s, but %w", ErrMalformed, after.grant.subject.Short(), m.Name, ErrAdmitOnly)
		}
		was, lasting := old.Member(m.ID)
		if heir, ok := old.bequeaths(m.ID); ok {
			lasting = heir.unsettled()
		}
		if lasting && !was.removableBy(after.grant.subject) && !byFull.skipped && !after.admissions.has(m) && !slices.Contains(byFull.members, m.ID) {
			if claim, removed := t.claim(m.ID); claim == nil && removed == nil && t.invite(m.joining.invite) != nil {
				return fmt.Errorf("%w: %s drops %s, but %w", ErrMalformed, after.grant.subject.Short(), m.Name, ErrAdmitOnly)
			}
		}
	}
	return nil
}
