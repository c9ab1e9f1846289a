package policy

import (
	"net/netip"

	"tunneld/identity"
)

// A Flow is a connection, or an attempt at one. From is the end that opened it.
// Only TCP and UDP have ports.
type Flow struct {
	From, To netip.AddrPort
	Service  Service
	Verdict  Verdict
}

// A Watcher is told of each flow that begins, and of each packet that was denied one.
// For an allowed flow it may return ended, which is then given the bytes of data that
// From sent and received. If more follow the close of a connection, it is called again
// with the new totals. Neither function may block, or call the Filter.
type Watcher func(Flow) (ended func(sent, received uint64))

// Watch replaces the filter's Watcher; nil is none. To the old one every flow ends, and
// to the new one an open flow begins with its next data. No verdict changes.
func (f *Filter) Watch(w Watcher) {
	f.mu.Lock()
	defer f.mu.Unlock()
	old := f.view.Load()
	v := &view{Rules: old.Rules, version: old.version, self: old.self, peers: old.peers}
	if w != nil {
		v.watcher = &w
	}
	f.view.Store(v)
	f.eachFlow(func(known *flow) {
		if known.account != nil && known.account.watcher != v.watcher {
			known.closeAccount()
		}
	})
}

// An account is what a Watcher is owed about one flow. The flow's table guards it.
type account struct {
	watcher *Watcher
	ended   func(sent, received uint64)
	opener  side
	bytes   [2]uint64 // by sender
	told    uint64    // their sum when ended was last called
	settled bool      // it has been called
}

// settle tells of the flow's end, unless there is nothing new to tell. a may be nil.
func (a *account) settle() {
	if a == nil || a.ended == nil || a.settled && a.told == a.bytes[local]+a.bytes[remote] {
		return
	}
	a.settled, a.told = true, a.bytes[local]+a.bytes[remote]
	a.ended(a.bytes[a.opener], a.bytes[a.opener.other()])
}

func (f *flow) closeAccount() {
	f.account.settle()
	f.account = nil
}

// passOn gives up the account of a connection whose SYN is being sent again.
func (f *flow) passOn(opener side) (a *account) {
	if f != nil && f.key.protocol == protoTCP && f.opener == opener && f.flags[opener]&tcpACK == 0 && !f.closed() {
		a, f.account = f.account, nil
	}
	return a
}

func (f *flow) closed() bool {
	return f.flags[local]&f.flags[remote]&tcpFIN != 0 || (f.flags[local]|f.flags[remote])&tcpRST != 0
}

// charge counts a packet of an allowed flow, while there is a watcher.
func (v *view) charge(p *peer, f *flow, h *header, sender side) {
	size := h.dataLen()
	if f.account == nil || f.account.watcher != v.watcher {
		if h.protocol == protoTCP && h.role != roleOpener && size == 0 {
			return // it may be the tail of a connection that is over
		}
		f.closeAccount()
		f.account = v.openAccount(p, f)
	}
	h.account = f.account
	f.account.bytes[sender] += uint64(size)
	if h.flags&(tcpFIN|tcpRST) != 0 && !f.account.settled && f.closed() {
		f.account.settle()
	}
}

func (v *view) openAccount(p *peer, f *flow) *account {
	a := &account{watcher: v.watcher, opener: f.opener}
	ends, _ := v.locate(p, &f.key, f.opener)
	// A gateway judges a guest's flow once for each end. It counts with the guest, or with
	// the guest that opened it.
	if near := ends[local].member; near != nil && near.Gateway == v.self.ID && (p.Gateway != v.self.ID || f.opener == local) {
		return a
	}
	verdict := v.decide(ends[f.opener], ends[f.opener.other()], f.key.service(f.opener))
	a.ended = (*v.watcher)(f.key.flow(f.opener, verdict))
	return a
}

// deny tells the watcher of a refused packet, if it is one that could open a flow.
func (v *view) deny(h *header, sender side) {
	if v.watcher != nil && (h.role == roleOpener || h.role == roleAny && h.protocol != protoTCP) && h.unicast() {
		var key flowKey
		key.set(h, sender)
		(*v.watcher)(key.flow(sender, Verdict{}))
	}
}

// borrowsSource reports whether a packet from id has another member's address, and so would be
// put down to that member.
func (v *view) borrowsSource(id identity.ID, h *header) bool {
	src, _ := netip.AddrFromSlice(h.src())
	owner := v.byAddr.Get(src)
	return owner != nil && owner.ID != id && owner.Gateway != id
}

func (k *flowKey) flow(opener side, verdict Verdict) Flow {
	ports := k.ports
	if k.protocol == protoICMP {
		ports = [2]uint16{}
	}
	return Flow{
		From:    netip.AddrPortFrom(k.addr(opener), ports[opener]),
		To:      netip.AddrPortFrom(k.addr(opener.other()), ports[opener.other()]),
		Service: k.service(opener),
		Verdict: verdict,
	}
}

// dataLen is the size of what a packet carries for its application.
func (h *header) dataLen() int {
	switch {
	case h.repeated:
		return 0
	case h.role == roleFragment:
	case h.protocol == protoTCP:
		return max(0, len(h.payload)-int(h.payload[12]>>4)*4)
	case h.protocol == protoUDP:
		return len(h.payload) - leadLen
	}
	return len(h.payload)
}
