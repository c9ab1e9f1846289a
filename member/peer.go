package member

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"tunneld/identity"
	"tunneld/internal/feature/status"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
)

// newcomerGrace is how long a call waits for news of a member that it does not know,
// since that one may have only just joined.
const newcomerGrace = time.Second

// A Peer is a member as the host has signed it.
type Peer struct {
	// ID is its public key. Unlike the rest, it never changes.
	ID         identity.ID
	Name       string
	IPv4, IPv6 netip.Addr
	Tags       []string
	// User is the address of its owner, or empty. Groups are that person's, as the
	// session's provider last gave them.
	User   string
	Groups []string
}

func peerOf(m roster.Member) Peer {
	return Peer{ID: m.ID, Name: m.Name, IPv4: m.IPv4, IPv6: m.IPv6, Tags: slices.Clone(m.Tags), User: m.Person.User, Groups: slices.Clone(m.Person.Groups)}
}

// peer has only the ID of a member that has been removed.
func (r *running) peer(id identity.ID) Peer {
	m, _ := r.Roster.Current().Member(id)
	m.ID = id
	return peerOf(m)
}

// Self returns this member.
func (m *Member) Self() Peer {
	r := m.node.Load()
	if self, ok := r.Roster.Current().Member(r.Roster.Self()); ok {
		return peerOf(self)
	}
	return peerOf(r.self)
}

// Peers returns the other members, online or not, by rising address.
func (m *Member) Peers() (peers []Peer) {
	r := m.node.Load()
	for other := range r.Roster.Current().Members() {
		if other.ID != r.Roster.Self() {
			peers = append(peers, peerOf(other))
		}
	}
	return peers
}

// WhoIs returns the member that has an address, such as the RemoteAddr of a connection
// or the sender of a datagram. No member can send from another's address, but a guest's
// gateway can from the guest's.
func (m *Member) WhoIs(addr net.Addr) (Peer, error) {
	r, err := m.up()
	if err != nil {
		return Peer{}, err
	}
	host := fmt.Sprint(addr)
	if bare, _, err := net.SplitHostPort(host); err == nil {
		host = bare
	}
	ip, _ := netip.ParseAddr(host)
	if found, ok := r.Roster.Current().ByAddr(ip); ok {
		return peerOf(found), nil
	}
	return Peer{}, fmt.Errorf("no member has the address %.80q", host)
}

// awaitNewcomer gives the roster a moment to list host, if that could be a member or a record.
func (r *running) awaitNewcomer(ctx context.Context, host string) {
	if addr, err := netip.ParseAddr(host); err == nil && !r.Roster.Current().InRange(addr.Unmap()) {
		return
	} else if name, ours := r.Roster.Current().Relative(host); err != nil && !ours && strings.Contains(name, ".") {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, newcomerGrace)
	defer cancel()
	ledger.Await(ctx, r.Roster, func(now *roster.Roster) bool {
		name, _ := now.Relative(host)
		_, isMember := now.Find(host)
		_, isRecord := now.Meaning(name)
		return isMember || isRecord
	})
}

// findPeer looks up another member that can take streams.
func (m *Member) findPeer(ctx context.Context, text string) (*running, roster.Member, error) {
	r, err := m.up()
	if err != nil {
		return nil, roster.Member{}, err
	}
	r.awaitNewcomer(ctx, text)
	peer, err := status.FindPeer(r.Roster, text)
	return r, peer, err
}
