package roster

import (
	"cmp"
	"crypto/ed25519"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"tunneld/identity"
	"tunneld/internal/wire/pb"
)

// ErrDuel says that the sender has sided with other admins than this roster has.
var ErrDuel = errors.New("two admins have revoked each other, or two recovery keys claim one place")

// A ForkError says that an admin has signed two histories of one chain. It is an
// [ErrDiverged], which that admin mends with [Roster.Merge].
type ForkError struct{ Admin identity.ID }

func (e *ForkError) Error() string {
	return fmt.Sprintf("the admin %s has signed two histories", e.Admin.Short())
}

// Unwrap returns ErrDiverged.
func (*ForkError) Unwrap() error { return ErrDiverged }

// A parcel is the level 2 parts of an update.
type parcel struct {
	acts    []*act
	entries [][]byte // each a ChainRecord, yet to be verified
}

func (p parcel) empty() bool { return len(p.acts)+len(p.entries) == 0 }

func (u Update) parcel() (p parcel, err error) {
	const actsField, entriesField = 2, 3
	err = u.each(func(field protowire.Number, value []byte) error {
		switch {
		case field == actsField && len(p.acts) < 2*MaxActs:
			a, err := verifyAct(value)
			p.acts = append(p.acts, a)
			return err
		case field == entriesField && len(value) > ed25519.SignatureSize:
			p.entries = append(p.entries, value)
		case field == actsField, field == entriesField:
			return ErrMalformed
		}
		return nil
	})
	return p, err
}

// runs verifies the entries, and groups them by chain. It leaves out those under a
// grant that does not count, and says so.
func (p parcel) runs(acts *acts) (runs [][]chainRecord, void bool, _ error) {
	for _, b := range p.entries {
		in := new(pb.ChainRecord)
		if proto.Unmarshal(b, in) != nil || len(in.Grant) != len(hash{}) {
			return nil, false, ErrMalformed
		}
		grant := acts.active[hash(in.Grant)]
		if grant == nil {
			void = true
			continue
		}
		if !grant.subject.Verify(chainPurpose, in.Body, in.Signature) {
			return nil, false, ErrForged
		}
		rec, err := newChainRecord(grant, in)
		if err != nil {
			return nil, false, err
		}
		i := slices.IndexFunc(runs, func(run []chainRecord) bool { return run[0].Epoch == rec.Epoch })
		switch {
		case i < 0:
			runs = append(runs, []chainRecord{rec})
		case rec.follows(runs[i][len(runs[i])-1].entry):
			runs[i] = append(runs[i], rec)
		default:
			return nil, false, fmt.Errorf("%w: its entries are not a chain", ErrMalformed)
		}
	}
	return runs, void, nil
}

// take returns the roster after a parcel; r may be nil, or at level 1. Each chain is
// taken or refused by itself, so that no admin can hold up another's.
func (r *Roster) take(session identity.Session, p parcel) (*Roster, error) {
	next, bare, err := r.takeWhole(session, p, nil)
	if len(bare) > 0 {
		p.acts = slices.DeleteFunc(slices.Clone(p.acts), func(a *act) bool { return bare[a.id] })
		next, _, err = r.takeWhole(session, p, err)
	}
	return next, err
}

// takeWhole fails if acts came without their copies, and names them. refused is why
// some have been left out already.
func (r *Roster) takeWhole(session identity.Session, p parcel, refused error) (_ *Roster, bare map[hash]bool, _ error) {
	old := new(team)
	if r != nil && r.team != nil {
		old = r.team
	} else if len(p.acts) == 0 {
		return nil, nil, ErrGap
	}
	acts, duel, err := old.acts.with(session, p.acts)
	if err != nil {
		return nil, nil, err
	}
	runs, void, err := p.runs(acts)
	if err != nil {
		return nil, nil, err
	}
	t := &team{acts: acts, chains: old.chainsUnder(acts), refused: refused}
	if duel {
		t.refused = ErrDuel
	}
	touched := t.takeRuns(r, runs)
	if acts == old.acts && slices.Equal(t.chains, old.chains) {
		if t.refused == nil && (void || !acts.hasAll(p.acts)) {
			return nil, nil, ErrRevoked
		} else if t.refused != nil {
			return nil, nil, t.refused
		}
		return r, nil, nil
	}
	if r != nil { // one that holds nothing has nothing to lose
		bare = t.withoutCopies(old.acts)
	}
	if len(bare) > 0 || len(t.chains) == 0 {
		return nil, bare, cmp.Or(t.refused, fmt.Errorf("%w: an act came without the records that it keeps", ErrGap))
	}
	return t.merged(r, touched), nil, nil
}

// chainsUnder returns a new list of the chains that count under acts.
func (t *team) chainsUnder(acts *acts) []*chain {
	return slices.DeleteFunc(slices.Clone(t.chains), func(c *chain) bool { return acts.active[c.grant.id] == nil })
}

// takeRuns notes in t.refused why it left any out.
func (t *team) takeRuns(r *Roster, runs [][]chainRecord) (all touched) {
	type step struct{ before, after *chain }
	var (
		dropping []step
		byFull   touched
	)
	for _, run := range runs {
		var these touched
		before := t.chain(run[0].Epoch)
		after, err := t.takeRun(before, run, &these)
		if err == nil && r != nil {
			err = t.checkRoom(before, after)
		}
		if err != nil {
			t.refused = cmp.Or(t.refused, err)
			continue
		}
		t.put(after)
		if before != nil && these.all {
			dropping = append(dropping, step{before, after})
		}
		if all.add(these); !after.limited() {
			byFull.add(these)
		}
	}
	t.dropClosed()
	for again := true; again; {
		again = false
		for _, s := range dropping {
			if t.chain(s.after.id) != s.after || s.after == s.before {
				continue
			}
			if err := t.checkDrops(s.before, s.after, r, byFull); err != nil {
				t.put(s.before)
				t.refused, again = cmp.Or(t.refused, err), true
			}
		}
	}
	all.all = all.all || r == nil || r.team == nil || len(t.chains) != len(r.team.chains)
	return all
}

// takeRun returns the chain c, which may be nil, after a run of its entries.
func (t *team) takeRun(c *chain, run []chainRecord, touched *touched) (*chain, error) {
	if c == nil {
		c = newChain(run[0].grant, run[0].wire.Nonce)
		if err := t.checkNewChain(c); err != nil {
			return nil, err
		}
	}
	return c.take(run, touched)
}

// checkRoom says whether after may replace before, which may be nil. The whole must fit
// in an update, and the largest chain leaves the others some room.
func (t *team) checkRoom(before, after *chain) error {
	growth, limit := after.size, MaxUpdateSize-maxActsSize
	if before != nil {
		growth -= before.size
	}
	if !slices.ContainsFunc(t.chains, func(other *chain) bool { return other.size > after.size }) {
		limit -= maxActsSize
	}
	if growth > 0 && t.size()+growth > limit {
		return errTooLarge()
	}
	return nil
}

func (t *team) checkNewChain(c *chain) error {
	siblings := 0
	for _, other := range t.chains {
		if other.grant.id == c.grant.id {
			siblings++
		}
	}
	switch {
	case c.limited() && c.nonce != 0:
		return fmt.Errorf("%w: it begins a second chain, but %w", ErrMalformed, ErrAdmitOnly)
	case siblings >= MaxChains || len(t.chains) >= maxMarks:
		return fmt.Errorf("%w: the admin %s has %d chains; remove it, and let it join again", ErrFull, c.grant.subject.Short(), siblings)
	}
	return nil
}

func (t *team) dropClosed() {
	chains := slices.Clone(t.chains)
	t.chains = slices.DeleteFunc(t.chains, func(c *chain) bool { return closedAmong(chains, c.grant.subject, c.id) })
}

func closedAmong(chains []*chain, signer identity.ID, id uint64) bool {
	return slices.ContainsFunc(chains, func(c *chain) bool {
		return c.grant.subject == signer && c.id != id && slices.Contains(c.origin.closes, id)
	})
}

// withoutCopies returns the new acts that lack the copy of what they void.
func (t *team) withoutCopies(old *acts) map[hash]bool {
	known := idsOf(old.all())
	return idsOf(slices.DeleteFunc(t.acts.all(), func(a *act) bool {
		copier, at := a.signer, a.copy
		if a.is(pb.RosterAct_RECOVERY) {
			copier, at = a.subject, Stamp{chainID(a, 0), 1}
		}
		if at == (Stamp{}) || known[a.id] || t.acts.revoked(copier) || closedAmong(t.chains, copier, at.Epoch) {
			return true
		}
		c := t.chain(at.Epoch)
		return c != nil && c.last().Seq >= at.Seq
	}))
}

// since returns what a holder of h may lack.
func (t *team) since(h Head) Update {
	var parts []Update
	for _, c := range t.chains {
		if !h.holds(c.last().mark) {
			parts = append(parts, c.after(h.in(c.id))...)
		}
	}
	if h.acts != t.acts.digest {
		for _, a := range t.acts.all() {
			parts = append(parts, a.signed)
		}
	}
	u := slices.Concat(parts...)
	if len(u) > MaxUpdateSize && !h.IsZero() { // entries from before a checkpoint can outweigh it
		return t.since(Head{})
	}
	return u
}

// extends reports whether t is h's state with none but plain entries added.
func (t *team) extends(h Head) bool {
	if h.acts != t.acts.digest || len(h.marks) != len(t.chains) {
		return false
	}
	return !slices.ContainsFunc(t.chains, func(c *chain) bool {
		theirs := h.in(c.id)
		e := c.at(theirs.Seq)
		return e == nil || e.mark != theirs || c.last().Seq-theirs.Seq > uint64(c.since)
	})
}

// Refused says why the update that led to r was not taken whole, or is nil.
func (r *Roster) Refused() error {
	if r.team == nil {
		return nil
	}
	return r.team.refused
}
