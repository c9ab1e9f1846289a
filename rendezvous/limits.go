package rendezvous

import (
	"hash/maphash"
	"math"
	"net/netip"
	"time"

	"golang.org/x/time/rate"

	"tunneld/internal/machine/underlay"
	"tunneld/internal/session/roster"
)

// Sizes, in bytes.
const (
	maxRequest = 16 << 10 // room for the longest roster head
	maxReply   = 8 << 20
	maxUpdate  = roster.MaxUpdateSize
)

// Counts.
const (
	maxSessions         = 1024
	maxMembers          = 1 << 17 // over all rosters
	maxPending          = 8192    // bindings that have not registered
	maxPendingPerSource = 64
	queuedNewcomers     = 256
	maxIdleNodes        = 1 << 15 // remembered, with no binding, against replays
	maxBoots            = 16      // remembered for one node
	maxVisitors         = 256     // in one session
	maxInviteVisitors   = 32
	maxPrivateAddrs     = 16
	maxStreams          = 16 // requests at once on one connection
	maxUploads          = 4  // at once, from nodes that are not yet known as members
	maxCachedUpdates    = 8  // for one version of a roster
	maxRemovals         = 4
	maxParts            = 32  // notes in one message
	maxUnanswered       = 8   // messages to one node whose acknowledgement would count
	maxNotedPresence    = 200 // entries of a list that goes by note
)

// Times.
const (
	cookiePeriod   = 2 * time.Minute
	registerGrace  = 10 * time.Second
	visitLife      = 2 * time.Minute
	emptySession   = time.Hour
	sweepInterval  = 2 * time.Second
	requestTimeout = 10 * time.Second
	uploadTurn     = 3 * time.Second
	uploadTimeout  = 2 * time.Minute
)

// A rateLimit is a sustained rate per second, and the burst allowed above it.
type rateLimit struct {
	rate  rate.Limit
	burst int
}

func (p rateLimit) limiter() *rate.Limiter { return rate.NewLimiter(p.rate, p.burst) }

// handshakeCost is what a new node's handshake counts for, in key agreements. So a crowd
// that needs QUIC is bound more slowly than it may shake hands, and waits at the Hello,
// where a refusal costs neither end any cryptography.
const handshakeCost = 11

// At these paces a crowd of either kind takes less than a core.
var (
	agreementPace       = rateLimit{3000, 500}
	sourceAgreementPace = rateLimit{50, 200}
	handshakePace       = rateLimit{500, 500}
	redialPace          = rateLimit{1, 4}               // handshakes of one binding
	requestPace         = rateLimit{50, 250}            // of one binding
	visitorPace         = rateLimit{512 << 10, 1 << 20} // relayed bytes, in both directions together
)

// relayPace allows a burst of a quarter of a second, and always of a whole batch.
func relayPace(bytesPerSecond int64) rateLimit {
	if bytesPerSecond <= 0 {
		return rateLimit{}
	}
	return rateLimit{rate.Limit(bytesPerSecond), int(min(max(bytesPerSecond/4, underlay.MaxBatch), math.MaxInt32))}
}

// A source holds what is limited per network address.
type source struct {
	agreements *rate.Limiter
	pending    int
}

// sources spreads addresses over a table that cannot grow. The hash is keyed,
// so nobody can pick whose limits to share.
type sources struct {
	seed  maphash.Seed
	table [4096]*source
}

// of returns addr's source. Loopback is under the overall limits alone: it gets
// a new source each time.
func (s *sources) of(addr netip.Addr) *source {
	if addr.IsLoopback() {
		return &source{agreements: sourceAgreementPace.limiter()}
	}
	if addr.Is6() {
		addr = netip.PrefixFrom(addr, 56).Masked().Addr() // what one customer is given
	}
	slot := &s.table[maphash.Comparable(s.seed, addr.As16())%uint64(len(s.table))]
	if *slot == nil {
		*slot = &source{agreements: sourceAgreementPace.limiter()}
	}
	return *slot
}
