package roster

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"tunneld/identity"
	"tunneld/internal/wire/pb"
)

// This file is Restore, Branch and Merge at level 2, where an admin that cannot be
// sure of its chain begins another.

func (r *Roster) restoreChain(key identity.Key, restored uint64, now time.Time) (*Roster, error) {
	w, err := r.fullWriter(key, now)
	if errors.Is(err, ErrAdmitOnly) {
		return nil, errors.New("an admit-only admin cannot be restored; join with an invite, and be made one again")
	} else if err != nil {
		return nil, err
	}
	// The next addresses may have gone to members that the backup lacks.
	last := w.chain.lastAddress + r.ranges.size()/16
	o := w.begin()
	o.restored = cmp.Or(restored, max(o.began, o.restored+1))
	changes := []*pb.RosterChange{o.encode(), encodeLastAddress(last)}
	for _, inv := range r.OpenInvites(now) {
		inv.Revoked = true
		u := w.use(inv)
		u.limit = inv.Uses // for the same reason
		changes = append(changes, u.encode())
	}
	return w.sign(Event{Kind: EventRestored, Detail: "all invites revoked"}, changes...)
}

func (r *Roster) branchChain(key identity.Key, saved Head, now time.Time) (*Roster, error) {
	w, err := r.writer(key, now)
	switch {
	case err != nil:
		return nil, err
	case w.chain.limited():
		return nil, errors.New("the disk is full; make room on it")
	case saved.in(w.chain.id).Seq == 0 && w.chain.nonce != 0:
		return r, nil
	}
	last := w.chain.lastAddress
	return w.sign(Event{Kind: EventUnsaved, Detail: "the admin could not write to its disk"}, w.begin().encode(), encodeLastAddress(last))
}

// mergeChains is take, for an admin that may meet another history of its own.
func (r *Roster) mergeChains(key identity.Key, p parcel, now time.Time) (*Roster, error) {
	next, err := r.take(r.Session(), p)
	if err == nil && r.team == nil {
		return next.carryOver(key, r, now)
	}
	refused := err
	if err == nil {
		if next, err = next.signAgain(key, r, now); err != nil {
			return nil, err
		}
		r, refused = next, next.Refused()
	}
	if fork, ok := errors.AsType[*ForkError](refused); !ok || fork.Admin != key.ID() || r.Role(key.ID()) != RoleFull {
		return next, err
	}
	runs, _, _ := p.runs(r.team.acts) // take has read them
	for _, run := range runs {
		ours := r.team.chain(run[0].Epoch)
		if ours == nil || ours.grant.subject != key.ID() {
			continue
		}
		if _, err := ours.take(run, new(touched)); errors.Is(err, ErrDiverged) {
			theirs, err := newChain(ours.grant, ours.nonce).take(run, new(touched))
			if err != nil {
				return nil, err
			}
			return r.closeFork(key, ours, theirs, now)
		}
	}
	return next, err
}

// signAgain saves the records of an admin's chains in old that a copy of its disk has
// closed in r, if that copy had not seen them all.
func (r *Roster) signAgain(key identity.Key, old *Roster, now time.Time) (*Roster, error) {
	var lost []*pb.RosterChange
	for _, c := range old.team.chains {
		if c.grant.subject != key.ID() || !closedAmong(r.team.chains, key.ID(), c.id) {
			continue
		}
		unseen := false
		c.events.each(func(e *Event) { unseen = unseen || e.Stamp == c.last().Stamp && !r.events.has(*e) })
		if c.removals.each(func(removal *Removal) { unseen = unseen || r.Has(removal.ID) }); unseen {
			lost = append(lost, c.records()...)
		}
	}
	if len(lost) == 0 {
		return r, nil
	}
	w, err := r.fullWriter(key, now)
	if err != nil {
		return nil, err
	}
	last := w.chain.lastAddress
	return w.sign(Event{Kind: EventMerged, Detail: copySigned}, append(lost, w.begin().encode(), encodeLastAddress(last))...)
}

const copySigned = "a copy of this admin's disk had signed too"

func (r *Roster) closeFork(key identity.Key, ours, theirs *chain, now time.Time) (*Roster, error) {
	w, err := r.writer(key, now)
	if err != nil {
		return nil, err
	}
	o := w.begin()
	o.closes = slices.Concat(ours.origin.closes, []uint64{ours.id})
	changes := slices.Concat(ours.records(), theirs.records())
	return w.sign(Event{Kind: EventMerged, Detail: copySigned},
		append(changes, o.encode(), encodeLastAddress(max(ours.lastAddress, theirs.lastAddress)))...)
}

// carryOver has the founder sign again what a level 1 roster has and r lacks: its
// removals, and its restore if that came later.
func (r *Roster) carryOver(key identity.Key, old *Roster, now time.Time) (_ *Roster, err error) {
	if key.ID() != r.host || r.Role(r.host) != RoleFull {
		return r, nil
	}
	if restored := old.RestoredAt(r.host); restored > r.RestoredAt(r.host) {
		if r, err = r.restoreChain(key, restored, now); err != nil {
			return nil, err
		}
	}
	for removal := range old.Removals() {
		if r.Has(removal.ID) {
			if r, err = r.Remove(key, removal.ID, removal.Reason, now); err != nil {
				return nil, err
			}
		}
	}
	return r, nil
}

// RestoredAt orders the restores of an admin's key. It is 0 if there has been none.
func (r *Roster) RestoredAt(admin identity.ID) (restored uint64) {
	if r.team == nil {
		if admin != r.host {
			return 0
		}
		return r.lastRestore().Epoch
	}
	for _, c := range r.team.chains {
		if c.grant.subject == admin {
			restored = max(restored, c.origin.restored)
		}
	}
	return restored
}

// RestoreTime returns the date of a result of RestoredAt.
func RestoreTime(restored uint64) time.Time { return decodeTime(int64(restored >> epochRandomBits)) }
