package roster

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"tunneld/identity"
	"tunneld/internal/wire/pb"
)

const chainPurpose identity.Purpose = "tunneld roster chain v1"

// maxChainEntries is how many entries may follow a checkpoint: more than any admin
// signs before its next.
const maxChainEntries = 1 << 15

// A chain is one admin's entries, and the set that they add up to. It never changes.
type chain struct {
	set
	id    uint64
	nonce uint64
	grant *act

	// entries are the latest. They reach back past the checkpoint, so that a node
	// which is a little behind needs no set.
	entries    []*entry
	checkpoint Update // with its set; nil if there has been none
	since      int    // how many of entries follow it
	size       int    // of the checkpoint and those entries
}

// An entry is kept as it was signed. Its mark has the chain's number for an epoch.
type entry struct {
	mark
	time   time.Time
	signed Update
}

// A chainRecord is an entry whose signature is good.
type chainRecord struct {
	*entry
	grant *act
	wire  *pb.ChainRecord
	body  *pb.ChainEntry
}

func chainID(grant *act, nonce uint64) uint64 {
	sum := sha256.Sum256(binary.BigEndian.AppendUint64(grant.id[:], nonce))
	return binary.BigEndian.Uint64(sum[:]) | 1<<63 // above every epoch of level 1
}

func newChain(grant *act, nonce uint64) *chain {
	return &chain{set: newSet(), id: chainID(grant, nonce), nonce: nonce, grant: grant}
}

func (c *chain) limited() bool { return c.grant.role != RoleFull }

// last returns the zero entry of a chain that has none.
func (c *chain) last() *entry {
	if len(c.entries) == 0 {
		return &entry{mark: mark{Stamp: Stamp{Epoch: c.id}}}
	}
	return c.entries[len(c.entries)-1]
}

func (c *chain) nextStamp() Stamp { return Stamp{c.id, c.last().Seq + 1} }

// at returns nil unless the entry is among the latest.
func (c *chain) at(seq uint64) *entry {
	if back := c.last().Seq - seq; seq <= c.last().Seq && back < uint64(len(c.entries)) {
		return c.entries[len(c.entries)-1-int(back)]
	}
	return nil
}

// after returns what the holder of a mark lacks.
func (c *chain) after(theirs mark) (parts []Update) {
	count := c.since
	if e := c.at(theirs.Seq); e != nil && e.mark == theirs {
		count = int(c.last().Seq - theirs.Seq)
	} else {
		parts = append(parts, c.checkpoint)
	}
	for _, e := range c.entries[len(c.entries)-count:] {
		parts = append(parts, e.signed)
	}
	return parts
}

func (c *chain) sign(key identity.Key, now time.Time, setHash []byte, changes []*pb.RosterChange) (chainRecord, error) {
	in := &pb.ChainEntry{Chain: c.id, Seq: c.nextStamp().Seq, Time: encodeTime(now), Changes: changes, SetHash: setHash}
	if in.Seq > 1 {
		in.Previous = c.last().hash[:]
	}
	body, err := proto.MarshalOptions{Deterministic: true}.Marshal(in)
	if err != nil {
		return chainRecord{}, err
	}
	return newChainRecord(c.grant, &pb.ChainRecord{Nonce: c.nonce, Body: body, Signature: key.Sign(chainPurpose, body)})
}

// newChainRecord wraps a signed body afresh, so that nothing unsigned is ever passed on.
func newChainRecord(grant *act, in *pb.ChainRecord) (chainRecord, error) {
	var d decoder
	body := new(pb.ChainEntry)
	d.unmarshal(in.Body, body)
	if d.err != nil || body.Chain != chainID(grant, in.Nonce) || body.Seq == 0 || body.Seq > math.MaxInt64 {
		return chainRecord{}, errors.Join(ErrMalformed, d.err)
	}
	wire := &pb.ChainRecord{Grant: grant.id[:], Nonce: in.Nonce, Body: in.Body, Signature: in.Signature}
	signed, err := proto.Marshal(&pb.RosterUpdate{Entries: []*pb.ChainRecord{wire}})
	wire.Set = in.Set
	e := &entry{mark{Stamp{body.Chain, body.Seq}, sha256.Sum256(in.Body)}, decodeTime(body.Time), signed}
	return chainRecord{e, grant, wire, body}, err
}

func (rec chainRecord) follows(e *entry) bool {
	return rec.Seq == e.Seq+1 && (e.Seq == 0 || string(rec.body.Previous) == string(e.hash[:]))
}

// take returns c after a run of consecutive entries, or c itself if it has them all.
func (c *chain) take(run []chainRecord, t *touched) (*chain, error) {
	for _, rec := range run {
		same, before := c.at(rec.Seq), c.at(rec.Seq-1)
		if same != nil && same.mark != rec.mark || before != nil && !rec.follows(before) {
			return nil, &ForkError{c.grant.subject}
		}
	}
	if run[len(run)-1].Seq <= c.last().Seq {
		return c, nil
	}
	next := *c
	next.set, next.entries = c.clone(), slices.Clip(c.entries)
	if i := slices.IndexFunc(run, func(rec chainRecord) bool { return rec.follows(c.last()) }); i >= 0 {
		run = run[i:]
	} else if len(run[0].wire.Set) == 0 {
		return nil, ErrGap
	} else if err := next.load(run[0], c); err != nil {
		return nil, fmt.Errorf("%w: checkpoint %d of %s: %w", ErrMalformed, run[0].Seq, c.grant.subject.Short(), err)
	} else {
		run, t.all, t.skipped = run[1:], true, true
	}
	for _, rec := range run {
		if err := next.extend(rec, t); err != nil {
			return nil, fmt.Errorf("%w: entry %d of %s: %w", ErrMalformed, rec.Seq, c.grant.subject.Short(), err)
		}
	}
	if limit := c.sizeLimit(); next.size > limit || next.since > maxChainEntries {
		return nil, fmt.Errorf("%w: the chain of %s is over %d MiB, or %d entries past its checkpoint", ErrFull, c.grant.subject.Short(), limit>>20, maxChainEntries)
	}
	return &next, nil
}

func (c *chain) sizeLimit() int {
	if c.limited() {
		return MaxUpdateSize / 4
	}
	return MaxUpdateSize
}

// load makes c the set that came with a checkpoint, in place of earlier.
func (c *chain) load(rec chainRecord, earlier *chain) error {
	var (
		in pb.ChainSet
		d  decoder
	)
	if sum := sha256.Sum256(rec.wire.Set); string(sum[:]) != string(rec.body.SetHash) {
		return errors.New("its set is not the one that was signed")
	}
	d.unmarshal(rec.wire.Set, &in)
	c.set, c.entries = newSet(), nil
	for _, change := range in.Changes {
		if d.check(c.permits(change, earlier, rec.Seq)); d.err == nil {
			d.check(c.put(change, new(touched)))
		}
	}
	if d.err != nil {
		return d.err
	}
	return c.settle(rec)
}

func (c *chain) extend(rec chainRecord, t *touched) error {
	before := chain{set: c.set, entries: c.entries}
	for _, change := range rec.body.Changes {
		if err := errors.Join(c.permits(change, &before, rec.Seq), c.put(change, t)); err != nil {
			return err
		}
	}
	if len(rec.body.SetHash) > 0 {
		t.all = true
		return c.settle(rec)
	}
	c.entries, c.since, c.size = append(c.entries, rec.entry), c.since+1, c.size+len(rec.signed)
	return nil
}

// settle ends a checkpoint, whose changes c has taken.
func (c *chain) settle(rec chainRecord) (err error) {
	c.trimEvents()
	wire := proto.CloneOf(rec.wire)
	if wire.Set, err = c.encode(); err != nil {
		return err
	}
	if sum := sha256.Sum256(wire.Set); string(sum[:]) != string(rec.body.SetHash) {
		return errors.New("it leaves another set than the one that was signed")
	}
	c.checkpoint, err = proto.Marshal(&pb.RosterUpdate{Entries: []*pb.ChainRecord{wire}})
	earlier := c.entries[max(0, len(c.entries)-retained.entries/2):]
	for i, size := len(earlier)-1, 0; i >= 0; i-- {
		if size += len(earlier[i].signed); size > c.sizeLimit() {
			earlier = earlier[i+1:]
			break
		}
	}
	c.entries = slices.Concat(earlier, []*entry{rec.entry})
	c.since, c.size = 0, len(c.checkpoint)
	return err
}
