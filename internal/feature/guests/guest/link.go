package guest

import (
	"os"
	"sync"

	"golang.zx2c4.com/wireguard/tun"

	"tunneld/internal/base/tally"
	"tunneld/internal/base/task"
	"tunneld/internal/wire"
)

const (
	// batchSize is small because WireGuard sets 64 KiB aside for each packet of one.
	batchSize = 16
	// maxBacklog is how many batches may wait for a guest that has no keys.
	maxBacklog = 4
)

// A link is the rest of the session, as the interface of the guests' WireGuard.
type link struct {
	*Gateway
	ready   task.Signal
	closed  chan struct{}
	events  chan tun.Event // none come
	closing sync.Once
}

func newLink(g *Gateway) *link {
	return &link{Gateway: g, ready: task.NewSignal(), closed: make(chan struct{}), events: make(chan tun.Event)}
}

// Read gives a packet that must not go out a size of zero.
func (l *link) Read(bufs [][]byte, sizes []int, offset int) (n int, err error) {
	l.outbound.Wait()
	for n = l.toGuests.take(bufs, sizes, offset); n == 0; n = l.toGuests.take(bufs, sizes, offset) {
		select {
		case <-l.ready:
		case <-l.closed:
			return 0, os.ErrClosed
		}
	}
	guests, packets, last := l.guests.Load().byAddr, 0, 0
	for i, size := range sizes[:n] {
		if _, dst := wire.PacketAddrs(bufs[i][offset:][:size]); guests[dst] != nil && guests[dst].backlog() < maxBacklog {
			packets, last = packets+1, i
		} else {
			l.cfg.Counters.Drop(tally.HoldFull, 1)
			sizes[i] = 0
		}
	}
	if packets > 0 {
		l.outbound.Enter(packets, bufs[last][:offset+sizes[last]])
	}
	return n, nil
}

func (l *link) Write(bufs [][]byte, offset int) (int, error) {
	defer l.inbound.HandOver(bufs[len(bufs)-1]).Done()
	local := bufs[:0]
	for _, buf := range bufs {
		if l.route(buf[offset:]) {
			local = append(local, buf)
		}
	}
	if len(local) == 0 {
		return 0, nil
	}
	return l.cfg.Tunnel.WriteLocal(local, offset)
}

func (l *link) Close() error {
	l.closing.Do(func() {
		close(l.closed)
		close(l.events)
	})
	return nil
}

func (l *link) Events() <-chan tun.Event { return l.events }
func (*link) MTU() (int, error)          { return MTU, nil }
func (*link) Name() (string, error)      { return "guests", nil }
func (*link) File() *os.File             { return nil }
func (*link) BatchSize() int             { return batchSize }
