package roster

import (
	"bytes"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"tunneld/identity"
)

// A Server is a rendezvous that a session uses.
type Server struct {
	ID    identity.ID
	Addrs []string // UDP, as host:port
	TCP   []string
	Grant []byte // the server's leave to carry this session
}

// Equal reports whether every field is the same.
func (s Server) Equal(other Server) bool {
	return s.ID == other.ID && slices.Equal(s.Addrs, other.Addrs) && slices.Equal(s.TCP, other.TCP) && bytes.Equal(s.Grant, other.Grant)
}

// reach is how members find each other.
type reach struct {
	servers                  []Server
	hostAddrs                []string
	serversSet, hostAddrsSet Stamp
}

// CheckReach checks the number of servers, and the number and form of addresses.
func CheckReach(servers []Server, hostAddrs []string) error {
	if len(servers) > MaxServers {
		return fmt.Errorf("a session can have %d servers at most", MaxServers)
	}
	lists := [][]string{hostAddrs}
	for _, s := range servers {
		lists = append(lists, s.Addrs, s.TCP)
	}
	for _, addrs := range lists {
		if len(addrs) > MaxAddrs {
			return fmt.Errorf("a machine can have %d addresses at most; choose some with --advertise", MaxAddrs)
		}
		for _, addr := range addrs {
			if !isHostPort(addr) {
				return fmt.Errorf("%.80q is not an address of the form HOST:PORT", addr)
			}
		}
	}
	return nil
}

func isHostPort(addr string) bool {
	const maxHost = 254
	host, port, err := net.SplitHostPort(addr)
	if err != nil || host == "" || len(host) > maxHost || strings.ContainsFunc(host, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return false
	}
	_, err = strconv.ParseUint(port, 10, 16)
	return err == nil
}

// SetServers replaces the session's servers. It returns r if they are the same.
func (r *Roster) SetServers(key identity.Key, servers []Server, now time.Time) (*Roster, error) {
	if slices.EqualFunc(servers, r.reach.servers, Server.Equal) {
		return r, nil
	}
	var names []string
	for _, s := range servers {
		names = append(names, s.ID.Short())
	}
	next := r.reach
	next.servers, next.serversSet = servers, r.nextStamp()
	return r.setReach(key, next, now, Event{Kind: EventServers, Detail: summary(names)})
}

// SetHostAddrs replaces the host's addresses. It returns r if they are the same.
func (r *Roster) SetHostAddrs(key identity.Key, addrs []string, now time.Time) (*Roster, error) {
	if slices.Equal(addrs, r.reach.hostAddrs) {
		return r, nil
	}
	next := r.reach
	next.hostAddrs, next.hostAddrsSet = addrs, r.nextStamp()
	return r.setReach(key, next, now, Event{Kind: EventHostAddrs, Detail: summary(addrs)})
}

func (r *Roster) setReach(key identity.Key, next reach, now time.Time, event Event) (*Roster, error) {
	if err := CheckReach(next.servers, next.hostAddrs); err != nil {
		return nil, err
	}
	return r.commit(key, now, event, next.encode())
}
