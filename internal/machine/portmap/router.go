package portmap

import (
	"context"
	"encoding/binary"
	"net/netip"
	"sync"
	"time"

	"tunneld/internal/machine/underlay"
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

// watch signals when the router announces that it has lost its mappings or its
// address. If another program has the port for that, the next renewal finds out.
func (r router) watch(held lease) (void <-chan []byte, stop func()) {
	if held.epoch.at.IsZero() {
		return nil, func() {}
	}
	announcements, stop, _ := r.listen(announcePort, held.voidedBy)
	return announcements.first, stop
}

// voidedBy follows RFC 6887, section 8.5, and RFC 6886, sections 3.2.1 and 3.6.
func (l lease) voidedBy(b []byte) bool {
	ours := time.Since(l.epoch.at)
	switch {
	case isPCPReply(b, pcpAnnounce, pcpHeaderSize):
		theirs := readSeconds(b[8:]) - l.epoch.age
		return lags(theirs, ours, 16) || lags(ours, theirs, 16)
	case isPMPReply(b, pmpAddress, pmpAddressSize):
		return lags(readSeconds(b[4:])-l.epoch.age, ours, 8) || netip.AddrFrom4([4]byte(b[8:])) != l.outside.Addr()
	}
	return false
}

// lags reports whether one clock's measure of a span is short of another's by more
// than rounding, and a drift of one part in so many, can explain.
func lags(one, other time.Duration, parts int64) bool {
	return one+2*time.Second < other-other/time.Duration(parts)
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
