package roster

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"tunneld/identity"
	"tunneld/internal/wire/pb"
)

// A retention says how often an admin signs a checkpoint, and how much that keeps of
// what is over. No other node depends on it.
type retention struct {
	entries  int // between checkpoints, at least
	members  int // lasting ones that were removed, in case that is undone
	removals int
	invites  int // that are used up
}

// retained is a variable for tests alone.
var retained = retention{entries: minEntries, members: 1024, removals: 1024, invites: 500}

// fresh is the stamp with which an operation marks the values that it sets at level 2.
// The writer gives each its real one.
var fresh = Stamp{Epoch: math.MaxUint64}

// least is like fresh, for a value that should beat only the one that it replaces.
var least = Stamp{Epoch: math.MaxUint64, Seq: 1}

// A writer signs the next entry of one admin's chain.
type writer struct {
	r     *Roster
	key   identity.Key
	now   time.Time
	acts  *acts
	chain *chain
	err   error
}

// writer continues the newest chain of key's grant, or begins its first.
func (r *Roster) writer(key identity.Key, now time.Time) (*writer, error) {
	grant := r.team.acts.grantOf(key.ID())
	if grant == nil {
		return nil, ErrNotHost
	}
	return &writer{r: r, key: key, now: now, acts: r.team.acts, chain: r.team.chainOf(grant)}, nil
}

func (t *team) chainOf(grant *act) (newest *chain) {
	for _, c := range t.chains {
		if c.grant.id == grant.id && (newest == nil || c.origin.began > newest.origin.began) {
			newest = c
		}
	}
	if newest == nil {
		return newChain(grant, 0)
	}
	return newest
}

// begin moves the writer to a new chain of its grant, and returns that chain's origin.
func (w *writer) begin() origin {
	o := origin{began: w.stamp(Stamp{Epoch: w.chain.origin.began}).Epoch, restored: w.r.RestoredAt(w.key.ID())}
	w.chain = newChain(w.chain.grant, rand.Uint64()|1)
	return o
}

// stamp returns one that beats current. It follows none from the far future, so a
// thief cannot lead honest admins to the highest there is.
func (w *writer) stamp(current Stamp) Stamp {
	if current.Epoch > clockEpoch(w.now.AddDate(100, 0, 0)) {
		w.err = errors.New("an admin has set that value with a date over a century ahead; check the clocks, or remove that admin")
	}
	return Stamp{max(clockEpoch(w.now), current.Epoch+1), w.chain.id}
}

// restamp replaces a fresh stamp by a real one, and any other by none.
func (w *writer) restamp(stamp *Stamp, current Stamp) {
	switch *stamp {
	case fresh:
		*stamp = w.stamp(current)
	case least:
		*stamp = Stamp{current.Epoch + 1, w.chain.id}
	default:
		*stamp = Stamp{}
	}
}

// translate turns the changes of an operation, which replace whole values, into records
// that say only what this admin has done.
func (w *writer) translate(changes []*pb.RosterChange) (out []*pb.RosterChange) {
	var d decoder
	for _, change := range changes {
		switch c := change.Kind.(type) {
		case *pb.RosterChange_Member:
			m := d.member(c.Member)
			if was, ok := w.r.Member(m.ID); ok {
				for i, stamp := range m.stamps() {
					w.restamp(stamp, *was.stamps()[i])
				}
				change = m.encodeEdit()
			}
		case *pb.RosterChange_Invite:
			if inv := d.invite(c.Invite); w.r.invites.has(*inv) {
				change = w.use(*inv).encode()
			}
		case *pb.RosterChange_Reach:
			next := d.reach(c.Reach)
			w.restamp(&next.serversSet, w.r.reach.serversSet)
			w.restamp(&next.hostAddrsSet, w.r.reach.hostAddrsSet)
			change = next.encode()
		case *pb.RosterChange_Policy:
			p := d.policy(c.Policy)
			p.Set, p.entry = w.stamp(w.r.policy.Set), w.chain.nextStamp()
			for _, m := range w.r.head.marks {
				p.seen = append(p.seen, m.Stamp)
			}
			change = p.encode()
		case *pb.RosterChange_Dns:
			e := d.dnsEntry(c.Dns)
			e.set = w.stamp(w.r.team.dnsEntry(e.dnsKey).set)
			change = e.encode()
		case *pb.RosterChange_ForgetInvite:
			continue // that waits for a checkpoint
		}
		out = append(out, change)
	}
	w.err = cmp.Or(w.err, d.err)
	return out
}

// use returns the record that takes an invite to this state.
func (w *writer) use(inv Invite) use {
	was, _ := w.r.Invite(inv.Key)
	own, _ := w.chain.uses.find(use{key: inv.Key, chain: w.chain.id})
	u := use{key: inv.Key, chain: w.chain.id, count: own.count + inv.Used - was.Used}
	if inv.Revoked {
		u.revoked, u.limit = true, was.joined
	}
	return u
}

// sign appends one entry, with an event unless its kind is empty, and then a checkpoint
// if one is due. It applies them as any member would.
func (w *writer) sign(event Event, changes ...*pb.RosterChange) (*Roster, error) {
	if event.Kind != "" {
		event = w.r.attribute(event, w.key, w.chain.nextStamp(), w.now)
		changes = append(changes, event.encode())
	}
	next, err := w.append(nil, changes)
	if err != nil {
		return nil, err
	}
	if event.Kind != "" {
		next.noteSigned(event)
	}
	// What takes access away should spread fast, and must fit when nothing else does.
	due, limit := max(retained.entries, w.chain.admissions.len()/membersPerEntry), growthLimit
	if event.urgent() {
		due, limit = 2*due, MaxUpdateSize
	}
	if w.chain.since >= due || next.team.size() > limit || w.chain.size > w.chain.sizeLimit()*7/8 ||
		event.Kind == EventPolicy && len(w.r.policy.Source) > bulkyPolicy {
		w.r = next
		if next, err = w.checkpoint(); err != nil {
			return nil, err
		}
	}
	if next.team.size() > limit && !event.urgent() {
		return nil, errTooLarge()
	}
	return next, nil
}

func (w *writer) append(setHash []byte, changes []*pb.RosterChange) (*Roster, error) {
	rec, err := w.chain.sign(w.key, w.now, setHash, changes)
	if err = cmp.Or(w.err, err); err != nil {
		return nil, err
	}
	t := &team{acts: w.acts}
	if w.r.team != nil {
		t.chains = w.r.team.chainsUnder(w.acts)
	}
	before := t.chain(w.chain.id)
	touched := touched{all: before == nil}
	if w.chain, err = t.takeRun(before, []chainRecord{rec}, &touched); errors.Is(err, ErrAdmitOnly) {
		return nil, ErrAdmitOnly
	} else if err != nil {
		return nil, err
	}
	if err := t.checkRoom(before, w.chain); err != nil {
		return nil, err
	}
	t.put(w.chain)
	t.dropClosed()
	return t.merged(w.r, touched).follow(w.r), nil
}

// size is that of the chains, in an update.
func (t *team) size() (size int) {
	for _, c := range t.chains {
		size += c.size
	}
	return size
}

func (w *writer) checkpoint() (*Roster, error) {
	left := w.chain.clone()
	drops := slices.Concat(w.dropMembers(), w.dropRemovals(), w.dropInvites(), w.dropTokens(), w.dropDNS())
	for _, change := range drops {
		if err := left.put(change, new(touched)); err != nil {
			return nil, err
		}
	}
	left.trimEvents()
	encoded, err := left.encode()
	if err != nil {
		return nil, err
	}
	sum := sha256.Sum256(encoded)
	return w.append(sum[:], drops)
}

func (w *writer) dropMembers() (drops []*pb.RosterChange) {
	drop := func(id identity.ID) {
		drops = append(drops, &pb.RosterChange{Kind: &pb.RosterChange_ForgetMember{ForgetMember: id[:]}})
	}
	var lasting []Removal
	for m := range w.chain.admissions.all() {
		if _, needed := w.r.bequeaths(m.ID); needed || w.r.Has(m.ID) {
			continue
		}
		switch c, removal := w.r.team.ownClaim(m.ID); {
		case c == nil, removal != nil && c.Ephemeral:
			drop(m.ID)
		case removal != nil:
			lasting = append(lasting, *removal)
		}
	}
	for _, removal := range allButLatest(lasting, retained.members) {
		drop(removal.ID)
	}
	for edit := range w.chain.edits.all() {
		if !w.r.team.admitted(edit.ID) {
			drop(edit.ID)
		}
	}
	return drops
}

func (w *writer) dropRemovals() (drops []*pb.RosterChange) {
	for _, removal := range allButLatest(slices.Collect(w.chain.removals.all()), retained.removals) {
		if !w.r.team.admitted(removal.ID) {
			drops = append(drops, &pb.RosterChange{Kind: &pb.RosterChange_ForgetRemoval{ForgetRemoval: removal.ID[:]}})
		}
	}
	return drops
}

func allButLatest(removals []Removal, kept int) []Removal {
	slices.SortStableFunc(removals, func(a, b Removal) int { return b.Time.Compare(a.Time) })
	return removals[min(kept, len(removals)):]
}

func (w *writer) dropInvites() (drops []*pb.RosterChange) {
	var usedUp []Invite
	for made := range w.chain.invites.all() {
		inv, _ := w.r.Invite(made.Key)
		switch {
		case inv.Check(w.now) == nil, w.r.team.admittedBy(inv.Key):
		case w.now.Sub(inv.Created) > inviteMemory && (inv.Revoked || w.now.Sub(inv.Expires) > inviteMemory):
			drops = append(drops, encodeForgetInvite(inv.Key))
		case inv.Revoked || inv.Used >= inv.Uses:
			usedUp = append(usedUp, inv)
		}
	}
	slices.SortStableFunc(usedUp, func(a, b Invite) int { return b.Created.Compare(a.Created) })
	for _, inv := range usedUp[min(retained.invites, len(usedUp)):] {
		drops = append(drops, encodeForgetInvite(inv.Key))
	}
	for u := range w.chain.uses.all() {
		if !w.r.invites.has(Invite{Key: u.key}) {
			drops = append(drops, encodeForgetInvite(u.key))
		}
	}
	return drops
}
