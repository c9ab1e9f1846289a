package roster

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"tunneld/identity"
	"tunneld/internal/wire/pb"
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

// IndexOfServer returns -1 if no server has the ID.
func IndexOfServer(servers []Server, id identity.ID) int {
	return slices.IndexFunc(servers, func(s Server) bool { return s.ID == id })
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

func (s Server) mark() uint32 { return binary.BigEndian.Uint32(s.ID[:]) }

// serverMarks names, in short, the servers that an invite made now depends on.
// That is none if it also has the host's own addresses.
func (r reach) serverMarks() (marks []uint32) {
	if len(r.hostAddrs) > 0 {
		return nil
	}
	for _, s := range r.servers {
		marks = append(marks, s.mark())
	}
	return marks
}

// strandInvites revokes the open invites that name none of servers, and nothing else.
func (r *Roster) strandInvites(servers []Server, now time.Time) (changes []*pb.RosterChange) {
	for inv := range r.Invites() {
		unmarked := inv.servers == nil // as those of the first release are
		if unmarked {
			inv.servers = r.reach.serverMarks()
		}
		if inv.servers == nil || inv.Check(now) != nil {
			continue
		}
		inv.Revoked = !slices.ContainsFunc(servers, func(s Server) bool { return slices.Contains(inv.servers, s.mark()) })
		if inv.Revoked || unmarked {
			changes = append(changes, inv.encode())
		}
	}
	return changes
}

// SetServers replaces the session's servers, and revokes the invites that no
// longer lead anywhere. It returns r if they are the same.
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
	return r.setReach(key, next, now, Event{Kind: EventServers, Detail: summary(names)}, r.strandInvites(servers, now)...)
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

func (r *Roster) setReach(key identity.Key, next reach, now time.Time, event Event, also ...*pb.RosterChange) (*Roster, error) {
	if err := CheckReach(next.servers, next.hostAddrs); err != nil {
		return nil, err
	}
	return r.commit(key, now, event, append(also, next.encode())...)
}
