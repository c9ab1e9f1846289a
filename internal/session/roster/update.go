package roster

import (
	"errors"
	"fmt"
	"slices"

	"tunneld/identity"
)

// An Update carries signed entries from one holder of a roster to another:
// either a few that extend a known state, or a snapshot and all since. Updates
// that follow each other may be concatenated.
type Update []byte

// Why an Update is refused.
var (
	ErrMalformed = errors.New("the roster update is not well formed")
	ErrForged    = errors.New("the roster update is not signed by this session's host")
	// ErrRevoked is about entries whose signer is not an admin, or no longer one.
	ErrRevoked = errors.New("the roster update is signed by a key that is no admin's")
	// ErrGap is mended by asking the sender for what comes after our Head.
	ErrGap = errors.New("the roster update does not start from a state known here")
	// ErrDiverged is mended by the host, with [Roster.Merge].
	ErrDiverged = errors.New("the roster update lacks changes that are known here")
)

// A link keeps a record as it was signed. Links lead back to the last snapshot.
type link struct {
	mark
	signed   Update
	previous *link
	members  []identity.ID // that it touches, unless it is a snapshot
	entries  int           // since the snapshot
	size     int           // of this record and all before it
}

// find returns the link that has this stamp, or nil.
func (l *link) find(s Stamp) *link {
	for l != nil && l.Seq > s.Seq {
		l = l.previous
	}
	if l == nil || l.Stamp != s {
		return nil
	}
	return l
}

// contradicts reports whether the chain has another entry in m's place.
func (l *link) contradicts(m mark) bool {
	found := l.find(m.Stamp)
	return found != nil && found.mark != m
}

// Extends reports whether r is h's state with none but plain entries added. If
// not, what Since returns for h starts with a snapshot.
func (r *Roster) Extends(h Head) bool {
	if r.team != nil {
		return r.team.extends(h)
	}
	found := r.last.find(h.top().Stamp)
	return found != nil && found.mark == h.top()
}

// Since returns what a holder of h lacks, or nil if h covers r. For the zero
// Head that is the whole roster.
func (r *Roster) Since(h Head) Update {
	if h.Covers(r.head) {
		return nil
	}
	if r.team != nil {
		return r.team.since(h)
	}
	var known *link
	if r.Extends(h) {
		known = r.last.find(h.top().Stamp)
	}
	var parts []Update
	for l := r.last; l != known; l = l.previous {
		parts = append(parts, l.signed)
	}
	slices.Reverse(parts)
	return slices.Concat(parts...)
}

// Open reads a whole roster from an untrusted source. It does not keep u.
func Open(session identity.Session, u Update) (*Roster, error) {
	if p, err := u.parcel(); err != nil {
		return nil, err
	} else if !p.empty() {
		r, err := (*Roster)(nil).take(session, p)
		if err == nil && r.Refused() != nil {
			return nil, r.Refused()
		}
		return r, err
	}
	chain, err := u.records(session)
	if err != nil {
		return nil, err
	}
	return open(chain)
}

func open(chain []record) (*Roster, error) {
	if len(chain) == 0 || !chain[0].isSnapshot() {
		return nil, ErrGap
	}
	first := chain[0]
	covers, err := decodeHead(first.entry.Covers)
	if err != nil || covers.top().Epoch >= first.Epoch || len(covers.marks) == MaxEpochs {
		return nil, ErrMalformed
	}
	empty := Roster{state: newState(), host: first.signer, head: covers}
	return empty.extend(chain)
}

// Apply returns the roster after an update from an untrusted source, or r
// itself if nothing in it is new. The result always covers r and keeps all its
// removals, but for those of a revoked admin. At level 1 an update is taken whole or
// not at all; at level 2 each chain is, and see [Roster.Refused]. u is not kept.
func (r *Roster) Apply(u Update) (*Roster, error) {
	if p, err := u.parcel(); err != nil {
		return nil, err
	} else if !p.empty() {
		next, err := r.take(r.Session(), p)
		if err == nil && r.team == nil && !next.keepsRemovals(r) {
			return nil, ErrDiverged
		}
		return next, err
	}
	chain, err := u.records(r.Session())
	if err != nil {
		return nil, err
	}
	if len(chain) == 0 || r.team != nil {
		return r, nil
	}
	if i := slices.IndexFunc(chain, func(rec record) bool { return rec.follows(r.last.mark) }); i >= 0 {
		return r.extend(chain[i:])
	}
	switch end := chain[len(chain)-1].mark; {
	case r.last.contradicts(end):
		return nil, ErrDiverged
	case r.head.holds(end):
		return r, nil
	}
	next, err := open(chain)
	if err != nil {
		return nil, err
	}
	if !next.includes(r) {
		return nil, ErrDiverged
	}
	return next, nil
}

// keepsRemovals reports whether r may follow a level 1 roster. While only the founder
// can lose them, the founder can also sign them again; later a stolen one could use
// them to hold a node back.
func (r *Roster) keepsRemovals(old *Roster) bool {
	if _, recoverable := r.RecoveryKey(); recoverable {
		return true
	}
	for removal := range old.Removals() {
		if r.Has(removal.ID) {
			return false
		}
	}
	return true
}

// includes is Covers, made safe against a host whose disk was copied or rolled
// back, and which so signed two histories in one epoch.
func (r *Roster) includes(other *Roster) bool {
	if !r.head.Covers(other.head) || r.last.contradicts(other.last.mark) {
		return false
	}
	for removal := range other.removals.all() {
		if !r.removals.has(removal) {
			return false
		}
	}
	for m := range other.members.all() {
		if !r.members.has(m) && !r.Removed(m.ID) {
			return false
		}
	}
	return true
}

// extend applies records that are known to follow r.
func (r *Roster) extend(chain []record) (*Roster, error) {
	next := &Roster{state: r.clone(), host: r.host, last: r.last}
	for _, rec := range chain {
		touched, err := next.change(rec.entry.Changes)
		if err != nil {
			return nil, fmt.Errorf("%w: entry %d: %w", ErrMalformed, rec.Seq, err)
		}
		l := &link{mark: rec.mark, signed: rec.signed, previous: next.last, size: len(rec.signed)}
		if l.previous != nil {
			l.members, l.entries = touched, l.previous.entries+1
			l.size += l.previous.size
		}
		next.last = l
	}
	if !next.members.has(Member{ID: r.host}) {
		return nil, fmt.Errorf("%w: it leaves out the host", ErrMalformed)
	}
	next.head = r.head.with(next.last.mark)
	return next, nil
}
