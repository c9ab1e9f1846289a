package routing

import (
	"maps"
	"net/netip"
	"slices"
	"sync"

	"tunneld/internal/feature/doctor"
	"tunneld/internal/machine/lans"
	"tunneld/internal/session/ledger"
)

// overlap keeps members' addresses in the tunnel on a machine whose own networks
// overlap the session's ranges.
type overlap struct {
	Roster ledger.View
	Kernel Kernel

	mu      sync.Mutex
	found   lans.Overlap
	trouble error
	closed  bool
}

// exists reports whether there may be an overlap, in which each member needs a route of its own.
func (o *overlap) exists() bool {
	found, trouble := o.state()
	return trouble != nil || len(found.Within)+len(found.Around)+len(found.Lost) > 0
}

// defend takes in any change of the machine's routes, or of the members.
func (o *overlap) defend() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return
	}
	r := o.Roster.Current()
	me, _ := r.Member(o.Roster.Self())
	others := func(yield func(netip.Addr) bool) {
		for m := range r.Members() {
			if m.ID != o.Roster.Self() && (!yield(m.IPv4) || !yield(m.IPv6)) {
				return
			}
		}
	}
	o.found, o.trouble = o.Kernel.Defend(lans.Claim{Ranges: r.Ranges(), Self: []netip.Addr{me.IPv4, me.IPv6}, Others: others})
}

func (o *overlap) state() (lans.Overlap, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.found, o.trouble
}

func (o *overlap) close() (err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.closed {
		o.closed = true
		_, err = o.Kernel.Defend(lans.Claim{Ranges: o.Roster.Current().Ranges()})
	}
	return err
}

func (o *overlap) check() []doctor.Finding {
	found, trouble := o.state()
	r := o.Roster.Current()
	facts := doctor.Overlap{Range: r.Range4(), Within: found.Within, Around: found.Around, Err: trouble}
	for _, addr := range slices.SortedFunc(maps.Keys(found.Lost), netip.Addr.Compare) {
		if m, ok := r.ByAddr(addr); ok {
			facts.Lost = append(facts.Lost, doctor.LostAddress{Addr: addr, Member: m, Self: m.ID == o.Roster.Self(), Rival: found.Lost[addr]})
		}
	}
	return facts.Findings()
}
