package roster

import (
	"cmp"
	"math"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"tunneld/identity"
	"tunneld/internal/wire/pb"
)

// This file makes the copy that goes with a revocation or a recovery. What it reads may
// be a thief's.

// keep returns the records of the chains that the writer's acts void, and revokes the
// invites among them. It leaves out any removal of spared, and those of lasting members
// from undoSince on, unless that is zero.
func (w *writer) keep(undoSince time.Time, spared identity.ID) []*pb.RosterChange {
	var copies [][]*pb.RosterChange
	room := growthLimit
	for _, c := range w.r.team.chains {
		if w.acts.active[c.grant.id] != nil {
			room -= c.size
			continue
		}
		records := slices.DeleteFunc(c.records(), func(record *pb.RosterChange) bool {
			return record.GetRemoval() != nil && !w.keepsRemoval(c, record.GetRemoval(), undoSince, spared) ||
				record.GetEvent().GetTime() > w.now.AddDate(0, 0, 1).Unix() // it would outlast every true one
		})
		copies = append(copies, records)
	}
	kept := newSet()
	for _, record := range w.fit(copies, room) {
		w.lowerDates(record)
		w.err = cmp.Or(w.err, kept.put(record, new(touched)))
	}
	for made := range kept.invites.all() {
		if inv, _ := w.r.Invite(made.Key); !inv.Revoked {
			inv.Revoked = true
			w.err = cmp.Or(w.err, kept.put(w.use(inv).encode(), new(touched)))
		}
	}
	kept.trimEvents()
	return kept.records()
}

func (w *writer) keepsRemoval(from *chain, removal *pb.RosterRemoval, undoSince time.Time, spared identity.ID) bool {
	switch claim, _ := w.r.team.claim(identity.ID(removal.Id)); {
	case claim == nil || claim.Ephemeral:
		return true
	case claim.ID == spared || from.limited() && !claim.removableBy(from.grant.subject):
		return false
	default: // whatever its date says, it came after the admission
		return undoSince.IsZero() || max(removal.Time, encodeTime(claim.Joined)) < undoSince.Unix()
	}
}

// lowerDates brings what lies far in the future to the present, so that others can beat it.
func (w *writer) lowerDates(record *pb.RosterChange) {
	m := cmp.Or(record.GetMember(), record.GetEdit())
	for _, stamp := range []*pb.RosterStamp{
		m.GetNameSet(), m.GetTagsSet(), m.GetOfferedSet(), m.GetApprovedSet(), m.GetSoftwareSet(), m.GetAddressSet(),
		m.GetPersonSet(), m.GetStandingSet(), m.GetForerunnersSet(), m.GetRelaySet(),
		record.GetSso().GetSet(), record.GetBar().GetSet(), record.GetDns().GetSet(),
		record.GetReach().GetServersSet(), record.GetReach().GetHostAddrsSet(), record.GetPolicy().GetSet(), record.GetSilence().GetSet(),
	} {
		if stamp.GetEpoch() > clockEpoch(w.now.AddDate(1, 0, 0)) {
			stamp.Epoch = clockEpoch(w.now)
		}
	}
	if removal := record.GetRemoval(); removal != nil {
		removal.Time = min(removal.Time, w.now.Unix())
	}
}

// fit joins the copies of several chains, within room bytes. Each has an equal share of
// what the smaller ones leave, so a flood costs no other chain a record.
func (w *writer) fit(copies [][]*pb.RosterChange, room int) (all []*pb.RosterChange) {
	slices.SortStableFunc(copies, func(a, b []*pb.RosterChange) int { return cmp.Compare(copySize(a...), copySize(b...)) })
	for i, records := range copies {
		if share := room / (len(copies) - i); copySize(records...) > share {
			records = w.trim(records, share)
		}
		all, room = append(all, records...), room-copySize(records...)
	}
	return all
}

// copySize counts each invite with the record that will revoke it.
func copySize(records ...*pb.RosterChange) int {
	const revocationSize = 64
	size := proto.Size(&pb.ChainSet{Changes: records})
	for _, record := range records {
		if record.GetInvite() != nil {
			size += revocationSize
		}
	}
	return size
}

// trim leaves out whatever concerns no member, and then the members who joined last.
func (w *writer) trim(records []*pb.RosterChange, room int) (left []*pb.RosterChange) {
	worth := make(map[*pb.RosterChange]int64, len(records))
	for _, record := range records {
		worth[record] = w.worth(record)
	}
	slices.SortStableFunc(records, func(a, b *pb.RosterChange) int { return cmp.Compare(worth[b], worth[a]) })
	for _, record := range records {
		if size := copySize(record); worth[record] > 0 && size <= room {
			left, room = append(left, record), room-size
		}
	}
	return left
}

func (w *writer) worth(c *pb.RosterChange) int64 {
	t := w.r.team
	if m := cmp.Or(c.GetMember(), c.GetEdit()); m != nil {
		if member, ok := w.r.Member(identity.ID(m.Id)); ok {
			return math.MaxInt64/2 - max(encodeTime(member.Joined), 0)/4
		}
		return 0
	}
	switch {
	case c.GetEvent() != nil, c.GetToken() != nil,
		c.GetInvite() != nil && !t.admittedBy(identity.ID(c.GetInvite().Key)),
		c.GetRemoval() != nil && !t.admitted(identity.ID(c.GetRemoval().Id)),
		c.GetUse() != nil && (!w.r.invites.has(Invite{Key: identity.ID(c.GetUse().Key)}) || t.chain(c.GetUse().Chain) == nil):
		return 0
	}
	return math.MaxInt64
}
