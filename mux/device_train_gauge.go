package mux

import (
	"encoding/binary"
	"sync"
	"time"

	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"

	"tunneld/internal/wire"
)

const (
	// Trains are worth their while if TCP resends less than one byte in trainOdds.
	trainOdds = 8
	// A gauge forgives a debt of two trains. Its credit outlasts the overflow of
	// a queue on a path that is otherwise clean, but fades, since paths change.
	maxTrainDebt   = 2 * wire.MaxTrain
	creditHalfLife = 200 * time.Millisecond
	// The rest from trains doubles between these, unless the last was long ago.
	minTrainRest = time.Second
	maxTrainRest = 16 * time.Second
	// maxResendLag is how far behind a flow's last train a resent byte may be.
	maxResendLag = 16 << 20
)

// A trainGauge decides whether the path to a peer is fit for trains, by watching
// what TCP sends again. TCP does not shorten its runs by itself where round trips
// are short, or where it takes no notice of loss, as BBR does.
type trainGauge struct {
	mu      sync.Mutex
	flows   [17]trainFlow // by the remainder of the ports; the latest wins
	credit  int           // bytes
	faded   time.Time
	rest    time.Duration
	resumes time.Time
}

// A trainFlow is a TCP connection, and the sequence number after its last train.
type trainFlow struct{ ports, end uint32 }

func (g *trainGauge) fit() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return !time.Now().Before(g.resumes)
}

// note takes each packet that goes to the peer.
func (g *trainGauge) note(packet []byte) {
	ports, seq, size := tcpData(packet)
	if size <= 0 {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	flow := &g.flows[ports%uint32(len(g.flows))]
	switch lag := flow.end - seq; {
	case flow.ports == ports && 0 < lag && lag <= maxResendLag:
		g.earn(-size)
	case len(packet) >= wire.MinTrain:
		*flow = trainFlow{ports, seq + uint32(size)}
		g.earn(size / trainOdds)
	}
}

func (g *trainGauge) earn(bytes int) {
	now := time.Now()
	if halvings := now.Sub(g.faded) / creditHalfLife; halvings > 0 {
		g.credit, g.faded = min(g.credit, g.credit>>halvings), now // a debt stays
	}
	if g.credit += bytes; g.credit >= -maxTrainDebt {
		return
	}
	if now.Sub(g.resumes) > maxTrainRest {
		g.rest = 0
	}
	g.rest = min(max(2*g.rest, minTrainRest), maxTrainRest)
	g.resumes, g.credit = now.Add(g.rest), 0
	clear(g.flows[:])
}

// tcpData describes a TCP segment's payload. The size is not positive for any
// other packet.
func tcpData(p []byte) (ports, seq uint32, size int) {
	const protocol, headerLen = 6, 20
	var tcp []byte
	switch {
	case len(p) > ipv4.HeaderLen+headerLen && p[0] == 0x45 && p[9] == protocol:
		tcp = p[ipv4.HeaderLen:]
	case len(p) > ipv6.HeaderLen+headerLen && p[0]>>4 == ipv6.Version && p[6] == protocol:
		tcp = p[ipv6.HeaderLen:]
	default:
		return 0, 0, 0
	}
	return binary.BigEndian.Uint32(tcp), binary.BigEndian.Uint32(tcp[4:]), len(tcp) - int(tcp[12]>>4)*4
}
