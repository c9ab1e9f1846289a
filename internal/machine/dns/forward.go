package dns

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"time"

	wire "github.com/miekg/dns"
	"golang.org/x/sync/semaphore"
	"golang.org/x/sync/singleflight"
)

const (
	// Timeout bounds a query that is passed on. It ends before a C library
	// gives up on us, at 5 s.
	Timeout = 4500 * time.Millisecond
	// headStart is how long a server has before the next is asked as well.
	headStart = time.Second
	// maxPending bounds the queries that wait on one Answerer.
	maxPending = 256
)

var (
	errBusy     = errors.New("too many queries are waiting")
	errNoServer = errors.New("no name server answered")
)

// Bounded limits the queries that wait on answer, and how long they wait. Equal
// queries share one call, so one that comes back through a loop of forwarders
// goes no further.
func Bounded(answer Answerer) Answerer {
	var flights singleflight.Group
	pending := semaphore.NewWeighted(maxPending)
	return func(ctx context.Context, query *Msg) (*Msg, error) {
		if !pending.TryAcquire(1) {
			return nil, errBusy
		}
		defer pending.Release(1)
		anonymous := query.Copy()
		anonymous.Id = 0
		key, err := anonymous.Pack()
		if err != nil {
			return nil, err
		}
		shared, err, _ := flights.Do(string(key), func() (any, error) {
			ctx, cancel := context.WithTimeout(ctx, Timeout)
			defer cancel()
			return answer(ctx, query)
		})
		if err != nil {
			return nil, err
		}
		reply := shared.(*Msg).Copy()
		reply.Id = query.Id
		return reply, nil
	}
}

// A Dialer connects by "udp" or "tcp".
type Dialer func(ctx context.Context, network string, to netip.AddrPort) (net.Conn, error)

// Dial is the Dialer that any program would use.
func Dial(ctx context.Context, network string, to netip.AddrPort) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, network, to.String())
}

// DialNeighbour reaches another name server at one of this machine's addresses. It comes
// from 127.0.0.1, to pass our own server where that stands in at port 53.
func DialNeighbour(ctx context.Context, network string, to netip.AddrPort) (net.Conn, error) {
	var dialer net.Dialer
	if loopback := net.IPv4(127, 0, 0, 1); to.Addr().Is4() && network == "udp" {
		dialer.LocalAddr = &net.UDPAddr{IP: loopback}
	} else if to.Addr().Is4() {
		dialer.LocalAddr = &net.TCPAddr{IP: loopback}
	}
	return dialer.DialContext(ctx, network, to.String())
}

// Forward asks servers in their order until one gives a verdict on the name.
func Forward(ctx context.Context, dial Dialer, servers []netip.AddrPort, query *Msg) (*Msg, error) {
	var asking sync.WaitGroup
	defer asking.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	var refusal *Msg
	replies := make(chan *Msg, len(servers))
	for waiting := 0; waiting > 0 || len(servers) > 0; {
		var impatient <-chan time.Time
		if len(servers) > 0 {
			server, own := servers[0], query.Copy()
			asking.Go(func() { replies <- exchange(ctx, dial, server, own) })
			servers, waiting, impatient = servers[1:], waiting+1, time.After(headStart)
		}
		select {
		case <-impatient:
		case reply := <-replies:
			if waiting--; reply == nil {
				continue
			}
			if reply.Id = query.Id; reply.Rcode == wire.RcodeSuccess || Unknown(reply) {
				return reply, nil
			}
			refusal = reply
		}
	}
	if refusal == nil {
		return nil, errNoServer
	}
	return refusal, nil
}

// exchange returns one server's reply, whole if it can be had, or nil. It turns to TCP for a
// long reply, and where UDP is refused.
func exchange(ctx context.Context, dial Dialer, server netip.AddrPort, query *Msg) *Msg {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	query.Id = wire.Id()
	if opt := query.IsEdns0(); opt != nil {
		opt.SetUDPSize(min(opt.UDPSize(), maxUDP)) // fragments get lost
	}
	reply := exchangeOver(ctx, dial, "udp", server, query)
	if reply == nil || reply.Truncated {
		return cmp.Or(exchangeOver(ctx, dial, "tcp", server, query), reply)
	}
	return reply
}

func exchangeOver(ctx context.Context, dial Dialer, network string, server netip.AddrPort, query *Msg) *Msg {
	if ctx.Err() != nil {
		return nil
	}
	conn, err := dial(ctx, network, server)
	if err != nil {
		return nil
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	client := wire.Client{Timeout: Timeout}
	reply, _, err := client.ExchangeWithConnContext(ctx, query, &wire.Conn{Conn: conn})
	if err != nil && (reply == nil || !reply.Truncated) { // some servers cut a reply in mid-record
		return nil
	}
	return reply
}
