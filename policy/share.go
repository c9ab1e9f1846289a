package policy

import (
	"cmp"
	"hash/maphash"
	"slices"
	"time"

	"tunneld/identity"
)

const (
	// A flow that is not TCP is lasting once it has gone on for lastingAfter.
	lastingAfter = time.Second
	// evictionSlots is how many evicted flows a table can recognise.
	evictionSlots = 2 * maxFlows
)

// A class groups flows that compete for room, so that a flood of one kind
// pushes out its own.
type class uint8

const (
	brief       class = iota // new, or TCP that is not established
	lasting                  // a call, a feed, a QUIC connection
	established              // TCP, which may be quiet for days
	classes
)

// A queue lists flows in the order of their last packets.
type queue struct {
	idlest, busiest *flow
	length          int
}

func (q *queue) push(f *flow) {
	if f.idler, f.busier = q.busiest, nil; f.idler != nil {
		f.idler.busier = f
	} else {
		q.idlest = f
	}
	q.busiest = f
	q.length++
}

func (q *queue) remove(f *flow) {
	if f.idler != nil {
		f.idler.busier = f.busier
	} else {
		q.idlest = f.busier
	}
	if f.busier != nil {
		f.busier.idler = f.idler
	} else {
		q.busiest = f.idler
	}
	q.length--
}

// A share is the flows that one member or guest, or the machines of a site, have opened, in one budget.
type share struct {
	owner  identity.ID
	queues [classes]queue
}

// owner is zero for a site.
func (p place) owner() identity.ID {
	if p.member == nil {
		return identity.ID{}
	}
	return p.member.ID
}

func (s *share) size() int {
	return s.queues[brief].length + s.queues[lasting].length + s.queues[established].length
}

// victim picks the flow that will be missed least. Connections may keep three
// quarters of a share: dead ones linger for days, and must leave room for the living.
func (s *share) victim() *flow {
	switch {
	case 4*s.queues[established].length > 3*s.size():
		return s.queues[established].idlest
	case s.queues[lasting].length > s.queues[brief].length:
		return s.queues[lasting].idlest
	}
	return s.queues[brief].idlest
}

// A budget is the room for the flows whose first packet one side sent. Several
// owners share it where a gateway stands for its guests.
type budget struct {
	shares []*share
	used   int
}

func (b *budget) shareOf(owner identity.ID) *share {
	for _, s := range b.shares {
		if s.owner == owner {
			return s
		}
	}
	b.shares = append(b.shares, &share{owner: owner})
	return b.shares[len(b.shares)-1]
}

// victim picks a flow of whoever has the most.
func (b *budget) victim() *flow {
	return slices.MaxFunc(b.shares, func(x, y *share) int { return cmp.Compare(x.size(), y.size()) }).victim()
}

func (b *budget) prune() {
	b.shares = slices.DeleteFunc(b.shares, func(s *share) bool { return s.size() == 0 })
}

// evictions recognises flows that lost their place, by a hash. That only names
// the reason for a drop, and lets nothing pass. A nil one knows of none.
type evictions struct {
	seed  maphash.Seed
	slots [evictionSlots]eviction
}

type eviction struct {
	mark   uint16 // 0 in a free slot
	missed bool   // a packet of it has come since the last sweep, so it keeps its slot
	idle   uint8  // sweeps since then
}

func (e *evictions) find(key *flowKey) (slot *eviction, mark uint16) {
	hash := maphash.Comparable(e.seed, *key)
	return &e.slots[hash%evictionSlots], max(uint16(hash>>48), 1)
}

func (e *evictions) add(key *flowKey) {
	if slot, mark := e.find(key); !slot.missed {
		*slot = eviction{mark: mark}
	}
}

// miss reports whether a packet belongs to an evicted flow.
func (e *evictions) miss(key *flowKey) bool {
	if e == nil {
		return false
	}
	slot, mark := e.find(key)
	if slot.mark != mark {
		return false
	}
	slot.missed, slot.idle = true, 0
	return true
}

func (e *evictions) sweep() {
	if e == nil {
		return
	}
	for i := range e.slots {
		slot := &e.slots[i]
		if slot.missed, slot.idle = false, slot.idle+1; uint16(slot.idle) > flowLife {
			*slot = eviction{}
		}
	}
}
