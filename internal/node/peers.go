package node

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/dns"
	"tunneld/internal/roster"
)

const (
	pingTimeout = 5 * time.Second
	// maxNamesShown is how many members an error lists.
	maxNamesShown = 8
)

// Ping measures the round trip to a peer, waking it if it is idle.
func (n *Node) Ping(ctx context.Context, peer string) (api.Pong, error) {
	m, err := n.findPeer(peer)
	if err != nil {
		return api.Pong{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	path, err := n.transport.socket.Ping(ctx, m.ID)
	if err != nil {
		reason := path.Reason
		if reason == "" {
			reason = "it may be offline; see `tunneld status`"
		}
		return api.Pong{}, api.Errorf(api.CodeTimeout, "no reply from %s: %s", m.Name, strings.TrimSuffix(reason, "."))
	}
	return api.Pong{
		Peer:     describeMember(n.ledger.current(), m),
		Path:     describePath(path.Kind),
		Endpoint: path.Endpoint,
		RTTms:    milliseconds(path.RTT),
		Reason:   path.Reason,
		Policy:   n.guard.limits(m.ID, m.Name),
	}, nil
}

// Connect remembers an address at which a peer can be reached, and tries it.
func (n *Node) Connect(ctx context.Context, req api.ConnectRequest) error {
	m, err := n.findPeer(req.Peer)
	if err != nil {
		return err
	}
	if err := n.transport.book.pin(ctx, m.ID, req.Address); err != nil {
		return err
	}
	n.control.open(m.ID) // its roster may say where the servers have gone
	return nil
}

// findPeer looks up another member that runs tunneld, by name, virtual address or ID.
func (c *core) findPeer(text string) (roster.Member, error) {
	r := c.ledger.current()
	m, ok := findMember(r, strings.TrimSpace(text))
	switch {
	case ok && m.ID == c.self:
		return m, fmt.Errorf("%s is this machine; name another member, from `tunneld status`", m.Name)
	case ok && m.Guest != nil:
		return m, fmt.Errorf("%s is a guest of %s, and runs no tunneld; reach it with ordinary programs, as in `ping %s`",
			m.Name, describeMember(r, m).Gateway, m.IPv4)
	case ok:
		return m, nil
	case r.Len() == 1:
		return m, errors.New("the session has no other members yet; add one with `tunneld invite`")
	}
	return m, fmt.Errorf("no member has the name, address or ID %.80q; the others are %s", text, c.otherNames(r))
}

func findMember(r *roster.Roster, text string) (roster.Member, bool) {
	if addr, err := netip.ParseAddr(text); err == nil {
		return r.ByAddr(addr.Unmap())
	}
	var id identity.ID
	if id.UnmarshalText([]byte(text)) == nil {
		if m, ok := r.Member(id); ok {
			return m, true
		}
	}
	return r.ByName(strings.TrimSuffix(strings.TrimSuffix(strings.ToLower(text), "."), "."+dns.Domain))
}

func (c *core) otherNames(r *roster.Roster) string {
	var names []string
	for m := range r.Members() {
		if m.ID != c.self {
			names = append(names, m.Name)
		}
	}
	slices.Sort(names)
	if more := len(names) - maxNamesShown; more > 0 {
		return fmt.Sprintf("%s and %d more, which `tunneld status` lists", strings.Join(names[:maxNamesShown], ", "), more)
	}
	return strings.Join(names, ", ")
}
