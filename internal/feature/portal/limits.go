package portal

import (
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"tunneld/internal/base/quota"
)

const (
	maxConns        = 512
	maxConnsOfParty = 64
	maxForm         = 4 << 10

	// These are for a party, which may be a whole office.
	requestPace, requestBurst = rate.Limit(5), 100
	signInPace, signInBurst   = rate.Limit(0.5), 30
	// This is for a person's sign-ins and changes, of which the roster keeps a record.
	personPace, personBurst = rate.Limit(1.0 / 60), 30

	attemptLife, maxAttempts = 10 * time.Minute, 4096
	sessionLife, maxSessions = 15 * time.Minute, 4096
)

// A party is an IPv4 address, or the /64 of an IPv6 one.
type party netip.Prefix

func partyAt(addr netip.Addr) party {
	addr = addr.Unmap()
	prefix, _ := addr.Prefix(min(addr.BitLen(), 64))
	return party(prefix)
}

// partyOf believes only the last address in X-Forwarded-For, which is the proxy's own word.
// Some proxies add the port.
func partyOf(r *http.Request, proxied bool) party {
	if proxied {
		hops := strings.Join(r.Header.Values("X-Forwarded-For"), ",")
		last := strings.TrimSpace(hops[strings.LastIndex(hops, ",")+1:])
		if addr, err := netip.ParseAddr(last); err == nil {
			return partyAt(addr)
		}
		if from, err := netip.ParseAddrPort(last); err == nil {
			return partyAt(from.Addr())
		}
	}
	from, _ := netip.ParseAddrPort(r.RemoteAddr)
	return partyAt(from.Addr())
}

// A fairListener keeps one party from holding every connection.
type fairListener struct {
	net.Listener
	open quota.Counts[party]
}

func (l *fairListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		from, _ := netip.ParseAddrPort(conn.RemoteAddr().String())
		if who := partyAt(from.Addr()); l.open.Take(who, maxConnsOfParty) {
			return countedConn{conn, sync.OnceFunc(func() { l.open.Give(who) })}, nil
		}
		conn.Close()
	}
}

type countedConn struct {
	net.Conn
	release func()
}

func (c countedConn) Close() error {
	c.release()
	return c.Conn.Close()
}
