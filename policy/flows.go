package policy

import (
	"net/netip"
	"sync"
	"time"
)

const (
	// maxFlows is how many flows with one peer are remembered for packets that
	// it sent, and as many again for packets sent to it. Past that, a new flow
	// takes the place of an idle one.
	maxFlows = 8192
	// maxFragmented is how many fragmented packets may be under way with a peer.
	maxFragmented = 64
	// evictionSample is among how many flows the idlest is looked for.
	evictionSample = 8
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
	payer   side     // the sender of the first packet seen, in whose share it counts
	flags   [2]uint8 // every TCP flag that each side has sent
	idle    uint16   // sweeps since the last packet
}

func (f *flow) saw(h *header, sender side) {
	f.idle = 0
	f.flags[sender] |= h.flags
}

func (f *flow) life() uint16 {
	both, either := f.flags[local]&f.flags[remote], f.flags[local]|f.flags[remote]
	if both&(tcpACK|tcpFIN) == tcpACK && either&tcpRST == 0 {
		return connectionLife
	}
	return flowLife
}

// A fragmented is a packet whose first fragment passed.
type fragmented struct {
	addrs [32]byte
	id    uint32
}

func (h *header) fragmentKey() fragmented {
	key := fragmented{id: h.fragmentID}
	copy(key.addrs[:], h.addrs)
	return key
}

// A flowTable is the state of the traffic with one peer. Its methods, but for
// sweep and close, need it locked. While it is empty it has no timer.
type flowTable struct {
	sync.Mutex
	flows   map[flowKey]*flow
	cache   []*flow // by slot; it spares most packets the hash of a whole key
	shares  [2]int  // by payer
	sweeper *time.Timer
	closed  bool

	fragments    []fragmented // a ring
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

func (t *flowTable) put(f *flow) {
	if t.closed {
		return
	}
	if t.flows == nil {
		t.flows, t.sweeper = map[flowKey]*flow{}, time.AfterFunc(sweepInterval, t.sweep)
	}
	t.remove(f.key)
	if t.shares[f.payer] == maxFlows {
		t.remove(t.idlest(f.payer))
	}
	t.flows[f.key] = f
	t.shares[f.payer]++
	if len(t.cache) < min(cacheSlack*len(t.flows), maxCache) {
		t.cache = make([]*flow, max(2*len(t.cache), cacheSlack))
	}
}

func (t *flowTable) remove(key flowKey) {
	if f := t.flows[key]; f != nil {
		t.shares[f.payer]--
		t.cache[key.slot(len(t.cache))] = nil
		delete(t.flows, key)
	}
}

// idlest picks, of a few of payer's flows, the one that would expire first.
func (t *flowTable) idlest(payer side) (idlest flowKey) {
	seen, least := 0, 0
	for key, f := range t.flows {
		if f.payer != payer {
			continue
		}
		if left := int(f.life()) - int(f.idle); seen == 0 || left < least {
			idlest, least = key, left
		}
		if seen++; seen == evictionSample {
			break
		}
	}
	return idlest
}

func (t *flowTable) expectFragments(packet fragmented) {
	if len(t.fragments) < maxFragmented {
		t.fragments = append(t.fragments, packet)
		return
	}
	t.fragments[t.nextFragment] = packet
	t.nextFragment = (t.nextFragment + 1) % maxFragmented
}

func (t *flowTable) sweep() {
	t.Lock()
	defer t.Unlock()
	for key, f := range t.flows {
		if f.idle++; f.idle > f.life() {
			t.remove(key)
		}
	}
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
	t.flows, t.cache, t.shares, t.sweeper, t.fragments, t.nextFragment = nil, nil, [2]int{}, nil, nil, 0
}

func (t *flowTable) close() {
	t.Lock()
	defer t.Unlock()
	t.closed = true
	t.empty()
}
