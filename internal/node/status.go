package node

import (
	"context"
	"slices"
	"strings"
	"time"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/roster"
	"tunneld/punch"
)

const (
	// statusTimeout bounds what reporters ask of the network, all together.
	statusTimeout = time.Second
	// startGrace is how long a first connection may take before it counts as missing.
	startGrace = 3 * time.Second
)

// A reporter adds what one part knows to a status, whose peers are already
// listed. It returns when ctx ends, and sends nothing to idle peers.
type reporter func(ctx context.Context, status *api.Status)

// Status describes the session as this node sees it.
func (n *Node) Status(ctx context.Context) api.Status {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	status := Describe(n.ledger.current(), n.self)
	status.State = api.StateUp
	for _, report := range n.reporters {
		report(ctx, &status)
	}
	for i := range status.Peers {
		if status.Peers[i].Online {
			status.Peers[i].LastSeen = time.Time{}
		}
	}
	return status
}

// Describe returns the status of a member that is down.
func Describe(r *roster.Roster, self identity.ID) api.Status {
	status := api.Status{State: api.StateDown, Session: r.Session(), Peers: make([]api.Peer, 0, r.Len())}
	for m := range r.Members() {
		if m.ID == self {
			status.Self = describeMember(r, m)
		} else {
			status.Peers = append(status.Peers, api.Peer{Member: describeMember(r, m), Path: api.PathIdle})
		}
	}
	slices.SortFunc(status.Peers, func(a, b api.Peer) int { return strings.Compare(a.Name, b.Name) })
	return status
}

func describeMember(r *roster.Roster, m roster.Member) api.Member {
	described := api.Member{Name: m.Name, ID: m.ID, IPv4: m.IPv4, IPv6: m.IPv6, Host: m.ID == r.Host().ID}
	if m.Guest != nil {
		gateway, _ := r.Member(m.Guest.Gateway)
		described.Gateway = gateway.Name
	}
	return described
}

func describePath(kind punch.PathKind) api.Path {
	switch kind {
	case punch.Direct:
		return api.PathDirect
	case punch.Relay:
		return api.PathRelay
	case punch.Unreachable:
		return api.PathUnreachable
	}
	return api.PathIdle
}

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
