package policy

import (
	"hash/maphash"
	"net/netip"
	"slices"
	"sync"
	"time"

	"tunneld/identity"
)

const (
	// maxFlows is how many flows with one peer are remembered for packets that
	// it sent, and as many again for packets sent to it. Past that, a new flow
	// evicts another.
	maxFlows = 8192
	// maxFragmented is how many fragmented packets may be under way with a peer.
	maxFragmented = 64
	// A table's cache has cacheSlack slots for each flow, up to maxCache.
	cacheSlack, maxCache = 4, 8192

	// Age is counted in sweeps, which spares each packet a look at the clock.
	sweepInterval  = 30 * time.Second
	connectionLife = uint16(5 * 24 * time.Hour / sweepInterval) // of established TCP
	flowLife       = uint16(3 * time.Minute / sweepInterval)
)

// A side is the near or the far end of the tunnel.
type side uint8

const (
	local side = iota
	remote
)

func (s side) other() side { return s ^ 1 }

// A flowKey is the same for both directions. It has no padding and no
// pointers, so that it is hashed in one go.
type flowKey struct {
	addrs    [2][16]byte // by side
	ports    [2]uint16
	protocol protocol
	is4      uint16
}

func (k *flowKey) set(h *header, sender side) {
	src, dst := &k.addrs[sender], &k.addrs[sender.other()]
	if h.is4() {
		*(*[4]byte)(src[:]), *(*[4]byte)(dst[:]), k.is4 = [4]byte(h.src()), [4]byte(h.dst()), 1
	} else {
		*src, *dst = [16]byte(h.src()), [16]byte(h.dst())
	}
	k.ports[sender], k.ports[sender.other()], k.protocol = h.srcPort, h.dstPort, h.protocol
}

func (k *flowKey) addr(s side) netip.Addr {
	if k.is4 == 1 {
		return netip.AddrFrom4([4]byte(k.addrs[s][:]))
	}
	return netip.AddrFrom16(k.addrs[s])
}

func (k *flowKey) service(opener side) Service {
	if k.protocol == protoICMP {
		return Service{protocol: protoICMP}
	}
	return Service{k.protocol, k.ports[opener.other()]}
}

// slot places k in a cache whose size is a power of two. A peer that makes its
// flows collide only sends them on to the map.
func (k *flowKey) slot(size int) int {
	const golden = 0x9e3779b1 // 2^32 over the golden ratio
	return int(uint32(k.ports[local])*golden>>16^uint32(k.ports[remote])) & (size - 1)
}

type flow struct {
	key     flowKey
	version uint64 // of the rules that allowed stems from
	allowed bool
	opener  side
	spoke   [2]bool  // by side: it has sent a packet
	payer   side     // the sender of the first packet seen, in whose budget it counts
	flags   [2]uint8 // every TCP flag that each side has sent
	idle    uint16   // sweeps since the last packet
	began   time.Time
	account *account // nil unless it is watched

	// It stands in its share's queue for its class.
	share         *share
	class         class
	idler, busier *flow
}

func (f *flow) saw(h *header, sender side) {
	f.flags[sender] |= h.flags
	f.spoke[sender] = true
	f.touch()
}

// touch makes f the last of its class to expire or be evicted.
func (f *flow) touch() {
	f.idle = 0
	if class := f.classify(); class != f.class || f.busier != nil {
		f.share.queues[f.class].remove(f)
		f.share.queues[class].push(f)
		f.class = class
	}
}

func (f *flow) classify() class {
	both, either := f.flags[local]&f.flags[remote], f.flags[local]|f.flags[remote]
	switch {
	case both&(tcpACK|tcpFIN) == tcpACK && either&tcpRST == 0:
		return established
	case f.key.protocol != protoTCP && (f.class == lasting || time.Since(f.began) >= lastingAfter):
		return lasting
	}
	return brief
}

func (f *flow) life() uint16 {
	if f.class == established {
		return connectionLife
	}
	return flowLife
}

// A fragmented is a packet whose first fragment passed.
type fragmented struct {
	addrs [32]byte
	id    uint32
}

// An expected is a fragmented, and the account in which the rest of it counts, if any.
type expected struct {
	fragmented
	account *account
}

func (h *header) fragmentKey() fragmented {
	key := fragmented{id: h.fragmentID}
	copy(key.addrs[:], h.addrs)
	return key
}

// A flowTable is the state of the traffic with one peer or site. Its methods, but for
// sweep and close, need it locked. While it is empty it has no timer.
type flowTable struct {
	sync.Mutex
	flows   map[flowKey]*flow
	cache   []*flow    // by slot; it spares most packets the hash of a whole key
	budgets [2]budget  // by payer
	evicted *evictions // nil until the table has been full
	sweeper *time.Timer
	closed  bool
	heard   bool // see Filter.Heard

	fragments    []expected // a ring
	nextFragment int
}

func (t *flowTable) get(key *flowKey) *flow {
	if t.cache == nil {
		return nil
	}
	slot := &t.cache[key.slot(len(t.cache))]
	if f := *slot; f != nil && f.key == *key {
		return f
	}
	f := t.flows[*key]
	if f != nil {
		*slot = f
	}
	return f
}

// put adds an owner's flow, and returns the table's copy, or nil if it is closed.
func (t *flowTable) put(owner identity.ID, opened flow) *flow {
	if t.closed {
		return nil
	}
	if t.flows == nil {
		t.flows, t.sweeper = map[flowKey]*flow{}, time.AfterFunc(sweepInterval, t.sweep)
	}
	t.remove(opened.key)
	b := &t.budgets[opened.payer]
	f := t.makeRoom(b)
	*f = opened
	f.began, f.share = time.Now(), b.shareOf(owner)
	f.share.queues[f.class].push(f)
	t.flows[f.key] = f
	b.used++
	if len(t.cache) < min(cacheSlack*len(t.flows), maxCache) {
		t.cache = make([]*flow, max(2*len(t.cache), cacheSlack))
	}
	return f
}

// makeRoom returns memory for a flow. In a full budget, that is an evicted one's.
func (t *flowTable) makeRoom(b *budget) *flow {
	if b.used < maxFlows {
		return new(flow)
	}
	if t.evicted == nil {
		t.evicted = &evictions{seed: maphash.MakeSeed()}
	}
	f := b.victim()
	t.evicted.add(&f.key)
	t.remove(f.key)
	return f
}

func (t *flowTable) remove(key flowKey) {
	if f := t.flows[key]; f != nil {
		f.closeAccount()
		f.share.queues[f.class].remove(f)
		t.budgets[f.payer].used--
		t.cache[key.slot(len(t.cache))] = nil
		delete(t.flows, key)
	}
}

func (t *flowTable) expectFragments(packet expected) {
	if len(t.fragments) < maxFragmented {
		t.fragments = append(t.fragments, packet)
		return
	}
	t.fragments[t.nextFragment] = packet
	t.nextFragment = (t.nextFragment + 1) % maxFragmented
}

// takeFragment reports whether a later fragment is expected, and counts it if so.
func (t *flowTable) takeFragment(h *header, sender side) bool {
	key := h.fragmentKey()
	i := slices.IndexFunc(t.fragments, func(e expected) bool { return e.fragmented == key })
	if i >= 0 && t.fragments[i].account != nil {
		t.fragments[i].account.bytes[sender] += uint64(h.dataLen())
	}
	return i >= 0
}

func (t *flowTable) sweep() {
	t.Lock()
	defer t.Unlock()
	for key, f := range t.flows {
		if f.idle++; f.idle > f.life() {
			t.remove(key)
		}
	}
	t.budgets[local].prune()
	t.budgets[remote].prune()
	t.evicted.sweep()
	if len(t.flows) == 0 {
		t.empty()
	} else {
		t.sweeper.Reset(sweepInterval)
	}
}

func (t *flowTable) empty() {
	if t.sweeper != nil {
		t.sweeper.Stop()
	}
	t.flows, t.cache, t.budgets, t.evicted = nil, nil, [2]budget{}, nil
	t.sweeper, t.fragments, t.nextFragment = nil, nil, 0
}

func (t *flowTable) close() {
	t.Lock()
	defer t.Unlock()
	t.closed = true
	for _, f := range t.flows {
		f.closeAccount()
	}
	t.empty()
}
