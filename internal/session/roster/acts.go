package roster

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"maps"
	"slices"

	"tunneld/identity"
	"tunneld/internal/wire/pb"
)

// maxActsSize bounds them all, in bytes.
const maxActsSize = 384 << 10

// acts are the valid acts of a session, and who they let sign. They never change.
type acts struct {
	founding *act
	keys     []*act // the recovery keys, in order
	root     *act   // the founding or the latest recovery, from which all grants stem
	// rest are the grants and revocations, each after the grant that it is under.
	rest   []*act
	active map[hash]*act // the grants whose keys are not revoked
	digest hash
}

// with returns what holds once incoming is known too. Of two acts that exclude each
// other it keeps the one that it had, and reports a duel.
func (s *acts) with(session identity.Session, incoming []*act) (next *acts, duel bool, err error) {
	pool := s.all()
	known := idsOf(pool)
	for _, a := range incoming {
		if !known[a.id] {
			known[a.id], pool = true, append(pool, a)
		}
	}
	if s != nil && len(pool) == len(s.all()) {
		return s, false, nil
	}
	next = new(acts)
	if duel, err = next.findRoot(session, pool); err != nil {
		return nil, false, err
	}

	pool = next.standing(pool, nil)
	// A flood is cut off only if it is still there after the revocations.
	if next.choose(s, pool); len(fitting(next.rest)) < len(next.rest) {
		pool = fitting(pool)
		next.choose(s, pool)
	}
	next.index()
	duel = duel || next.duelsWith(pool, incoming)
	if s != nil && next.digest == s.digest {
		return s, duel, nil
	}
	return next, duel, nil
}

// fitting returns as many of the first as a session may hold.
func fitting(list []*act) []*act {
	size := 0
	for i, a := range list {
		if size += len(a.signed); i == MaxActs || size > maxActsSize*3/4 {
			return list[:i]
		}
	}
	return list
}

// choose sets s.rest, beginning with the revocations that old has. Without old, those
// of pool stand together if they can, so that a stored roster opens as it was.
func (s *acts) choose(old *acts, pool []*act) {
	revocations := ofKind(pool, pb.RosterAct_REVOCATION)
	if old != nil {
		revocations = ofKind(old.rest, pb.RosterAct_REVOCATION)
	}
	revocations = s.revoke(pool, revocations)
	chosen := idsOf(revocations)
	s.rest = slices.DeleteFunc(s.standing(pool, revocations), func(a *act) bool { return a.is(pb.RosterAct_REVOCATION) && !chosen[a.id] })
}

// findRoot follows the recovery keys from the founding, taking the earliest in pool
// where there is a choice, and then finds the recovery in force.
func (s *acts) findRoot(session identity.Session, pool []*act) (duel bool, _ error) {
	for _, a := range ofKind(pool, pb.RosterAct_FOUNDING) {
		if a.subject == a.signer && identity.SessionOf(a.signer) == session {
			duel, s.founding = s.founding != nil, cmp.Or(s.founding, a)
		}
	}
	if s.founding == nil {
		return false, ErrForged
	}
	for successors := ofKind(pool, pb.RosterAct_RECOVERY_KEY); ; {
		named := slices.DeleteFunc(slices.Clone(successors), func(a *act) bool { return !a.signedBy(s.recoveryKey()) })
		if len(named) == 0 {
			break
		}
		duel, s.keys = duel || len(named) > 1, append(s.keys, named[0])
	}
	s.root = s.founding
	if len(s.keys) == 0 {
		return duel, nil
	}
	key, current := s.recoveryKey(), false
	for _, a := range ofKind(pool, pb.RosterAct_RECOVERY) {
		switch {
		case a.signedBy(key) && (!current || cmp.Or(cmp.Compare(a.number, s.root.number), bytes.Compare(a.id[:], s.root.id[:])) > 0):
			s.root, current = a, true
		case !current && slices.Contains(key.keeps, a.id):
			s.root = a
		}
	}
	if s.root == s.founding && len(key.keeps) > 0 {
		return false, ErrGap
	}
	return duel, nil
}

// signedBy reports whether a was made by the key that right names, and under it.
func (a *act) signedBy(right *act) bool { return a.under == right.id && a.signer == right.subject }

// recoveryKey returns the act that names it. Until there is one, it is the founder's.
func (s *acts) recoveryKey() *act {
	if len(s.keys) == 0 {
		return s.founding
	}
	return s.keys[len(s.keys)-1]
}

// standing returns the grants and revocations of pool that lead back to the root, and
// that revocations do not void. They keep their order, but follow their grants.
func (s *acts) standing(pool, revocations []*act) (valid []*act) {
	type signedAct struct {
		signer identity.ID
		id     hash
	}
	revoked, kept := make(map[identity.ID]bool), make(map[signedAct]bool)
	for _, r := range revocations {
		revoked[r.subject] = true
		for _, id := range r.keeps {
			kept[signedAct{r.subject, id}] = true
		}
	}
	grants, waiting := map[hash]*act{s.root.id: s.root}, make(map[hash][]*act)
	var take func(a *act)
	take = func(a *act) {
		grant := grants[a.under]
		if grant == nil {
			waiting[a.under] = append(waiting[a.under], a)
			return
		}
		if !a.signedBy(grant) || grant.role != RoleFull || revoked[a.signer] && !kept[signedAct{a.signer, a.id}] {
			return
		}
		if a.is(pb.RosterAct_GRANT) {
			valid, grants[a.id] = append(valid, a), a
			for _, next := range waiting[a.id] {
				take(next)
			}
		} else if a.is(pb.RosterAct_REVOCATION) && a.subject != a.signer && (a.subject != s.founding.subject || len(s.keys) > 0) {
			valid = append(valid, a)
		}
	}
	for _, a := range pool {
		take(a)
	}
	return valid
}

// consistent drops the revocations that the others void, and returns what stands then.
func (s *acts) consistent(pool, revocations []*act) (left, valid []*act) {
	for {
		valid = s.standing(pool, revocations)
		stands := idsOf(valid)
		left = slices.DeleteFunc(slices.Clone(revocations), func(r *act) bool { return !stands[r.id] })
		if len(left) == len(revocations) {
			return left, valid
		}
		revocations = left
	}
}

// revoke returns the first revocations, and each other one of pool whose signer has the
// right when its turn comes. This is where order counts.
func (s *acts) revoke(pool, first []*act) []*act {
	// One that is voided may be kept by a later one. But three can void each other in a ring.
	const maxTurns = 2
	turns := make(map[*act]int)
	signers := make(map[identity.ID]bool)
	for _, a := range pool {
		signers[a.signer] = true
	}
	revocations, valid := s.consistent(pool, first)
	for {
		chosen := idsOf(revocations)
		for _, a := range valid {
			if a.is(pb.RosterAct_REVOCATION) && !chosen[a.id] && !signers[a.subject] { // it voids none, and needs no turn
				revocations, chosen[a.id] = append(revocations, a), true
			}
		}
		i := slices.IndexFunc(valid, func(a *act) bool { return a.is(pb.RosterAct_REVOCATION) && turns[a] < maxTurns && !chosen[a.id] })
		if i < 0 {
			return revocations
		}
		next := valid[i]
		turns[next]++
		if more, left := s.consistent(pool, append(slices.Clip(revocations), next)); slices.Contains(more, next) {
			revocations, valid = more, left
		}
	}
}

// duelsWith reports whether the sender of theirs will not come to the revocations of s,
// even once it knows all of pool.
func (s *acts) duelsWith(pool, theirs []*act) bool {
	sent, ours := idsOf(theirs), idsOf(s.rest)
	theirs = slices.DeleteFunc(ofKind(pool, pb.RosterAct_REVOCATION), func(a *act) bool { return !sent[a.id] })
	return slices.ContainsFunc(theirs, func(a *act) bool { return !ours[a.id] }) && !s.followsFrom(pool, theirs)
}

// followsFrom reports whether a node that had these revocations first would choose from
// pool those that s has.
func (s *acts) followsFrom(pool, first []*act) bool {
	return maps.Equal(idsOf(s.revoke(pool, first)), idsOf(ofKind(s.rest, pb.RosterAct_REVOCATION)))
}

// lineage returns a grant and those that it stems from, short of the root.
func (s *acts) lineage(grant *act) (line []*act) {
	for ; grant != nil && grant != s.root; grant = findAct(s.rest, grant.under) {
		line = append(line, grant)
	}
	return line
}

func (s *acts) index() {
	s.active = make(map[hash]*act)
	for _, grant := range append(ofKind(s.rest, pb.RosterAct_GRANT), s.root) {
		if !s.revoked(grant.subject) {
			s.active[grant.id] = grant
		}
	}
	sum := sha256.New()
	for _, a := range slices.SortedFunc(slices.Values(s.all()), func(a, b *act) int { return bytes.Compare(a.id[:], b.id[:]) }) {
		sum.Write(a.id[:])
	}
	s.digest = hash(sum.Sum(nil))
}

// hasAll reports whether each of list is valid here.
func (s *acts) hasAll(list []*act) bool {
	ours := idsOf(s.all())
	return !slices.ContainsFunc(list, func(a *act) bool { return !ours[a.id] })
}

func (s *acts) revoked(key identity.ID) bool {
	return slices.ContainsFunc(s.rest, func(a *act) bool { return a.is(pb.RosterAct_REVOCATION) && a.subject == key })
}

// grantOf returns the grant under which key signs, or nil.
func (s *acts) grantOf(key identity.ID) (best *act) {
	for _, grant := range s.active {
		if grant.subject == key && (best == nil ||
			cmp.Or(cmp.Compare(grant.role, best.role), grant.time.Compare(best.time), bytes.Compare(grant.id[:], best.id[:])) > 0) {
			best = grant
		}
	}
	return best
}

// all returns a new list of them all. Nil acts have none.
func (s *acts) all() []*act {
	if s == nil {
		return nil
	}
	all := append([]*act{s.founding}, s.keys...)
	if s.root != s.founding {
		all = append(all, s.root)
	}
	return append(all, s.rest...)
}

func ofKind(list []*act, kind pb.RosterAct_Kind) []*act {
	return slices.DeleteFunc(slices.Clone(list), func(a *act) bool { return a.kind != kind })
}

func idsOf(list []*act) map[hash]bool {
	ids := make(map[hash]bool, len(list))
	for _, a := range list {
		ids[a.id] = true
	}
	return ids
}

func findAct(list []*act, id hash) *act {
	if i := slices.IndexFunc(list, func(a *act) bool { return a.id == id }); i >= 0 {
		return list[i]
	}
	return nil
}
