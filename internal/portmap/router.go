package portmap

import (
	"context"
	"encoding/binary"
	"net/netip"
	"sync"
	"time"

	"tunneld/internal/underlay"
)

const (
	controlPort  = 5351 // of PCP and NAT-PMP
	announcePort = 5350 // to which their servers multicast

	// A request is sent three times, and the wait doubles from firstResend.
	firstResend = 250 * time.Millisecond
	sends       = 3
)

// A router is the gateway, and the port that we want it to forward.
type router struct {
	network underlay.Network
	Route
	port uint16
}

// ask repeats a request to a UDP port of the router, and of any multicast
// groups, until the router's reply fits.
func (r router) ask(ctx context.Context, port uint16, request []byte, fits func([]byte) bool, groups ...netip.Addr) ([]byte, error) {
	replies, stop, err := r.listen(0, fits)
	if err != nil {
		return nil, err
	}
	defer stop()
	for i := range sends {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if err := replies.conn.Write(request, len(request), netip.AddrPortFrom(r.Gateway, port)); err != nil {
			return nil, err
		}
		for _, group := range groups {
			_ = replies.conn.WriteTTL(request, 1, netip.AddrPortFrom(group, port)) // not every link has multicast
		}
		select {
		case reply := <-replies.first:
			return reply, nil
		case <-time.After(firstResend << i):
		case <-ctx.Done():
		}
	}
	return nil, ErrNoAnswer
}

// An inbox is a socket that waits for one datagram.
type inbox struct {
	conn  underlay.Conn
	first chan []byte
}

// listen waits, until stop, for a datagram that comes from the router and fits.
func (r router) listen(port uint16, fits func([]byte) bool) (_ inbox, stop func(), err error) {
	conn, err := r.network.Listen(port)
	if err != nil {
		return inbox{}, func() {}, err
	}
	first := make(chan []byte, 1)
	var reading sync.WaitGroup
	reading.Go(func() {
		buffer := make([]byte, underlay.ReadSize)
		for {
			n, segment, from, err := conn.Read(buffer)
			if err != nil {
				return
			}
			for datagram := range underlay.Datagrams(buffer[:n], segment) {
				if from.Addr() == r.Gateway && fits(datagram) {
					first <- datagram
					return
				}
			}
		}
	})
	return inbox{conn, first}, func() { conn.Close(); reading.Wait() }, nil
}

// watch signals when the router announces that it has lost its mappings. If
// another program has the port for that, the next renewal repairs the loss.
func (r router) watch(since epoch) (forgot <-chan []byte, stop func()) {
	if since.at.IsZero() {
		return nil, func() {}
	}
	announcements, stop, _ := r.listen(announcePort, func(b []byte) bool {
		now, ok := parseAnnouncement(b)
		return ok && !now.follows(since)
	})
	return announcements.first, stop
}

// An epoch is a reading of the age of a router's table.
type epoch struct {
	age time.Duration
	at  time.Time
}

func readEpoch(b []byte) epoch { return epoch{readSeconds(b), time.Now()} }

func readSeconds(b []byte) time.Duration {
	return time.Duration(binary.BigEndian.Uint32(b)) * time.Second
}

// follows reports whether the table has aged as our own clock has, with the
// slack of RFC 6886, section 3.6.
func (e epoch) follows(earlier epoch) bool {
	return e.age+2*time.Second >= earlier.age+e.at.Sub(earlier.at)/8*7
}

func parseAnnouncement(b []byte) (epoch, bool) {
	switch {
	case isPCPReply(b, pcpAnnounce, pcpHeaderSize):
		return readEpoch(b[8:]), true
	case isPMPReply(b, pmpAddress, pmpAddressSize):
		return readEpoch(b[4:]), true
	}
	return epoch{}, false
}
