package mux

// A probe is a QUIC datagram of probeSize bytes, of which the first is its kind.
// It stands in for QUIC's own keep-alive, which is too short to draw a stateless
// reset from a peer that has lost the link.
type probe byte

const (
	probeKeepAlive probe = iota
	probeAsk
	probeEcho // the answer to a probeAsk

	probeSize = 8
)

func (p probe) marshal() []byte { return []byte{0: byte(p), probeSize - 1: 0} }

// sendProbe drops p if an earlier probe is still waiting for room in QUIC's queue.
func (l *link) sendProbe(p probe) {
	if l.probing.CompareAndSwap(false, true) {
		l.mux.tasks.Go(func() {
			defer l.probing.Store(false)
			_ = l.conn.SendDatagram(p.marshal()) // blocks until the link ends at worst
		})
	}
}

func (l *link) acceptProbes() {
	for {
		b, err := l.conn.ReceiveDatagram(l.ctx)
		switch {
		case err != nil:
			return
		case len(b) == 0:
		case probe(b[0]) == probeAsk:
			_ = l.conn.SendDatagram(probeEcho.marshal())
		case probe(b[0]) == probeEcho:
			l.echoed.Notify()
		}
	}
}
