package punch

import (
	"time"

	"tunneld/internal/wire"
)

const (
	// safeSize is the UDP payload that fits the narrowest path: 1280 bytes,
	// less the headers of IPv6 and UDP.
	safeSize = 1280 - 48

	mtuTries = 4
	// mtuCheck is how often a path that carries large datagrams is measured.
	mtuCheck = 2 * time.Second
)

// rungs are the datagram sizes that a path is tried with, largest first.
var rungs = [...]int{1472, 1452, 1412, 1372, 1312}

func (r route) safeSize() int {
	if r.relayed() {
		return safeSize - wire.RelayHeaderSize
	}
	return safeSize
}

// An mtuSearch finds the largest datagram that a path carries whole, by padded
// Pings. It trusts no ICMP. Larger datagrams are sent as fragments.
type mtuSearch struct {
	size  int // in use
	best  int // answered in this search
	tried int // 0 between searches
	known bool
	next  instant
}

func (s *mtuSearch) confirm(size int) {
	s.best, s.size = max(s.best, size), max(s.size, size)
}

// hurry brings the next search forward.
func (s *mtuSearch) hurry() {
	if s.tried == 0 {
		s.next = 0
	}
}

// stepMTU measures the current path, but only while large datagrams use it.
func (m *machine) stepMTU(p *peer, a *alarm) {
	pa := p.current
	if !pa.proven() || pa.mtu.tried == 0 && !p.flow.bulky.Load() || !a.due(pa.mtu.next) {
		return
	}
	s := &pa.mtu
	if s.tried == 0 {
		s.best = pa.safeSize()
	} else if s.tried == mtuTries || s.best == rungs[0] || s.known && s.best == s.size {
		*s = mtuSearch{size: s.best, known: true, next: m.now + mtuCheck}
		p.flow.bulky.Store(false)
		return
	}
	if s.tried == mtuTries/2 && s.best < s.size { // splitting costs less than waiting to be sure
		s.size, s.known = s.best, false
	}
	for _, size := range rungs {
		if size > s.best && (s.tried > 0 || size >= s.size) {
			m.send(p, pa.route, 0, wire.TypePing, m.question(p, pa.route, size))
		}
	}
	s.tried++
	s.next = a.in(retryGap + 2*pa.lastRTT)
}
