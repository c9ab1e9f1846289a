package roster

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"tunneld/identity"
	"tunneld/internal/wire/pb"
)

// RemoveAdmin revokes a member's key, and keeps what r has of its records. Removals
// that it made from undoSince on are left out, unless that is zero.
func (r *Roster) RemoveAdmin(key identity.Key, id identity.ID, undoSince, now time.Time) (*Roster, error) {
	w, err := r.fullWriter(key, now)
	if err != nil {
		return nil, err
	}
	name := r.nameOf(id)
	switch _, recoverable := r.RecoveryKey(); {
	case r.Role(id) == RoleNone:
		return nil, fmt.Errorf("%s is no admin; `tunneld admins` lists them", name)
	case id == key.ID():
		return nil, errors.New("an admin cannot remove itself, since another must keep its records; run the command on another admin")
	case id == r.host && !recoverable:
		return nil, fmt.Errorf("%s founded the session, and its key is the recovery key until there is another; run `tunneld recovery-key create FILE` there first", name)
	}
	if err := w.revoke(id); err != nil {
		return nil, err
	}
	return w.sign(Event{Kind: EventAdminRemoved, Member: id, Name: name, Kept: w.cutoffs()}, w.keep(undoSince, identity.ID{})...)
}

// revoke signs a revocation that keeps the acts of id, but for grants to keys that were
// never members. Where a flood has left no room, it keeps only the first that came.
func (w *writer) revoke(id identity.ID) error {
	own := idsOf(w.acts.lineage(w.chain.grant))
	var needed, others [][]byte
	for _, a := range w.acts.rest {
		switch {
		case a.signer != id:
		case own[a.id]:
			needed = append(needed, a.id[:])
		case a.is(pb.RosterAct_REVOCATION) || w.r.Has(a.subject) || w.r.Removed(a.subject) || w.acts.revoked(a.subject):
			others = append(others, a.id[:])
		}
	}
	for ; ; others = others[:len(others)/2] {
		_, err := w.act(w.key, w.chain.grant, &pb.RosterAct{
			Kind: pb.RosterAct_REVOCATION, Subject: id[:], Copy: w.chain.nextStamp().encode(), Keeps: slices.Concat(needed, others),
		})
		if !errors.Is(err, ErrFull) || len(others) == 0 {
			return err
		}
	}
}

// Recover makes the member that has key the only admin, by the recovery key, and keeps
// what r has of every chain. Removals from undoSince on are left out, unless that is
// zero, and so is any of the member itself.
func (r *Roster) Recover(key, recovery identity.Key, undoSince, now time.Time) (*Roster, error) {
	if _, recoverable := r.RecoveryKey(); !recoverable {
		return nil, errors.New("the roster on this machine names no recovery key; bring the machine up, so that it can catch up")
	}
	w := &writer{r: r, key: key, now: now, acts: r.team.acts}
	if err := w.acts.checkRecoveryKey(recovery); err != nil {
		return nil, err
	}
	self := key.ID()
	claim, _ := r.team.claim(self)
	if claim == nil || claim.Ephemeral {
		return nil, errors.New("only a lasting member can be made the admin; use the key on another machine")
	}
	root, err := w.act(recovery, w.acts.recoveryKey(), &pb.RosterAct{
		Kind: pb.RosterAct_RECOVERY, Subject: self[:], Lane: w.acts.freeLane(),
		Number: max(w.acts.root.number+1, uint64(max(now.Unix(), 0))),
	})
	if err != nil {
		return nil, err
	}
	w.chain = newChain(root, 0)
	event := claim.event(EventRecovered, "it is the only admin, and all invites are revoked")
	event.Kept = w.cutoffs()
	return w.sign(event, w.keep(undoSince, self)...)
}
