package simnet

import (
	"container/list"
	"net/netip"
	"slices"
	"time"
)

// outbound translates a packet that leaves the LAN, and reports whether it may.
func (r *Router) outbound(p *route) bool {
	switch {
	case r.kind == Web && (!p.tcp || p.to.Port() != 443):
		return false
	case !p.tcp:
		r.catchUp()
		p.from = r.open(flow{p.from, p.to}).outside.local
	case p.from.Addr().Is4():
		p.from = netip.AddrPortFrom(r.addr, p.from.Port())
	}
	return true
}

// open returns the entry of an outbound flow, which it refreshes or makes.
func (r *Router) open(inside flow) *entry {
	if e := r.table.byInside[inside]; e != nil {
		return r.table.refresh(e)
	}
	if inside.local.Addr().Is6() {
		return r.table.add(inside, inside)
	}
	for port := r.preferredPort(inside.local); ; port = r.net.portIn(1024, 65535) {
		outside := flow{netip.AddrPortFrom(r.addr, port), inside.remote}
		if r.table.byOutside[outside] == nil {
			return r.table.add(inside, outside)
		}
	}
}

// preferredPort is the mapping rule.
func (r *Router) preferredPort(socket netip.AddrPort) uint16 {
	switch r.kind {
	case Sequential:
		r.sequence++
		return uint16(firstSequential + (r.sequence-1)%sequentialPorts)
	case Random:
		return r.net.portIn(1024, 65535)
	}
	// Linux prefers the port of the socket's newest flow. A socket that was once
	// pushed off its own port therefore shows the new one to later remotes too.
	if flows := r.table.bySocket[socket]; len(flows) > 0 {
		return flows[len(flows)-1].outside.local.Port()
	}
	return socket.Port()
}

// inbound is the filtering rule. It translates a packet that came from outside,
// and reports whether it may enter the LAN.
func (r *Router) inbound(p *route) bool {
	r.catchUp()
	outside := flow{p.to, p.from}
	if e := r.table.byOutside[outside]; e != nil && !p.tcp {
		r.table.refresh(e)
		p.to = e.inside.local
		return p.to.IsValid()
	}
	target, open := r.forwarded(p)
	inside := flow{target, p.from}
	switch {
	case p.tcp:
	case open && r.table.byInside[inside] != nil:
		return false // the replies could not be told from those of that flow
	case open:
		r.table.add(inside, outside)
	case r.kind == Leaky && p.to.Addr().Is4():
		r.table.add(flow{}, outside)
	}
	p.to = target
	return open
}

// forwarded returns where an unsolicited packet goes, if anywhere.
func (r *Router) forwarded(p *route) (target netip.AddrPort, open bool) {
	next := r.forwards[p.to.Port()]
	if p.to.Addr().Is6() {
		return p.to, next != nil && next == r.nextHops[p.to.Addr()]
	}
	if next == nil && r.kind == Cone && !p.tcp {
		next = r.first()
	}
	if next == nil || next.up != r {
		return netip.AddrPort{}, false
	}
	return netip.AddrPortFrom(next.addr, p.to.Port()), true
}

// A flow is a conversation as one side of a router sees it.
type flow struct{ local, remote netip.AddrPort }

type entry struct {
	inside  flow // zero if the flow ends at the router itself
	outside flow
	used    time.Time
	element *list.Element
}

// A table tracks a router's UDP flows.
type table struct {
	timeout time.Duration
	now     time.Time
	peak    int

	byInside, byOutside map[flow]*entry
	bySocket            map[netip.AddrPort][]*entry // oldest first
	idle                list.List                   // longest idle first
}

func (t *table) flush() {
	t.byInside, t.byOutside = map[flow]*entry{}, map[flow]*entry{}
	t.bySocket = map[netip.AddrPort][]*entry{}
	t.idle.Init()
}

func (t *table) add(inside, outside flow) *entry {
	e := &entry{inside: inside, outside: outside, used: t.now}
	e.element = t.idle.PushBack(e)
	t.byOutside[outside] = e
	if inside.local.IsValid() {
		t.byInside[inside] = e
		t.bySocket[inside.local] = append(t.bySocket[inside.local], e)
	}
	t.peak = max(t.peak, t.idle.Len())
	return e
}

func (t *table) refresh(e *entry) *entry {
	e.used = t.now
	t.idle.MoveToBack(e.element)
	return e
}

// advance sets the table's time, and drops the entries that have timed out.
func (t *table) advance(now time.Time) {
	t.now = now
	for t.idle.Len() > 0 {
		e := t.idle.Front().Value.(*entry)
		if now.Sub(e.used) < t.timeout {
			return
		}
		t.idle.Remove(e.element)
		delete(t.byInside, e.inside)
		delete(t.byOutside, e.outside)
		socket := e.inside.local
		t.bySocket[socket] = slices.DeleteFunc(t.bySocket[socket], func(other *entry) bool { return other == e })
		if len(t.bySocket[socket]) == 0 {
			delete(t.bySocket, socket)
		}
	}
}
