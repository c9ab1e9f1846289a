// Package status describes a session, and what a node sees of it, in the terms of
// the local API. Other features add their own notices.
package status

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/peer/serverless"
	"tunneld/internal/peer/servers"
	"tunneld/internal/peer/transport"
	"tunneld/internal/session/authority"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
	"tunneld/punch"
)

// Timeout bounds what a status asks of the network, all together.
const Timeout = time.Second

// Config is what an Observer needs.
type Config struct {
	Roster    ledger.View
	Transport *transport.Transport
	Started   time.Time
	// Online asks the host of a session without servers; see [serverless.Finder.Online].
	Online     func(context.Context) (map[identity.ID]bool, error)
	Superseded func() *store.Supersession
	// Limits says what the policy keeps from being sent to a member, or "".
	Limits func(roster.Member) string
}

// An Observer tells how a node stands with its servers and peers.
type Observer struct{ Config }

// Status describes the session as the node sees it. It sends nothing to idle peers.
func (o *Observer) Status(ctx context.Context) api.Status {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	report := Describe(o.Roster.Current(), o.Roster.Self())
	report.State = api.StateUp
	o.reportServers(ctx, &report)
	o.reportRollCall(ctx, &report)
	o.awaitFirstPaths(ctx, report.Peers)
	o.reportPaths(&report)
	o.reportClones(&report)
	return report
}

func (o *Observer) reportServers(ctx context.Context, report *api.Status) {
	census, unknown := o.Transport.Servers.Census(ctx), false
	for i := range report.Peers {
		peer := &report.Peers[i]
		seen, unsure := census.Of(peer.ID)
		peer.Online, peer.Cloned, peer.LastSeen = seen.Online, seen.Cloned, seen.LastSeen.Truncate(time.Second)
		peer.Unknown = unsure && peer.Gateway == "" && !transport.Works(o.Transport.Path(peer.ID))
		unknown = unknown || peer.Unknown
	}
	all, homes := o.ownServers(), o.Transport.Servers.Homes()
	for _, server := range all {
		described := describeServer(server)
		described.Home = roster.IndexOfServer(homes, server.ID) >= 0
		report.Servers = append(report.Servers, described)
	}
	switch answered := len(census.Witnesses()) > 0; {
	case answered && unknown:
		report.Notices = append(report.Notices, "It is unknown whether some peers are online: their servers did not answer in time, "+
			"or this machine has asked them too often lately. Try again in a minute, or use `tunneld ping NAME`.")
	case answered, len(all) == 0:
	case slices.ContainsFunc(all, (*servers.Server).Rebuilt):
		report.Notices = append(report.Notices, "The rendezvous answers, but does not accept this machine. "+
			"If it was rebuilt with a new key, run `tunneld servers add LOCATOR` with its new locator: on the host first, and then on any member that still says this.")
	case slices.ContainsFunc(all, (*servers.Server).Connecting):
		report.Notices = append(report.Notices, "Still connecting to the rendezvous.")
	case slices.ContainsFunc(report.Servers, func(s api.Server) bool { return s.Connected }):
		report.Notices = append(report.Notices,
			"No rendezvous answered just now. Idle peers may be online though they are not shown so.")
	case len(o.Roster.Current().Relays()) > 0:
		report.Notices = append(report.Notices,
			"No rendezvous is connected. Peers are tried through the relays, and idle ones may be online though they are not shown so.")
	default:
		report.Notices = append(report.Notices,
			"No rendezvous is connected. Open paths go on, but other peers are tried only where they were last reached.")
	}
}

// ownServers leaves out those that are only visited, whose state is no news of this node.
func (o *Observer) ownServers() []*servers.Server {
	return slices.DeleteFunc(slices.Clone(o.Transport.Servers.All()), (*servers.Server).Visited)
}

func describeServer(s *servers.Server) api.Server {
	carrier := s.Carrier.Status()
	described := api.Server{ID: s.ID, Address: carrier.Address, Connected: true, TCP: carrier.TCP, RTTms: milliseconds(carrier.RTT)}
	if err := s.Err(); err != nil {
		described.Connected, described.Error = false, s.Cause(err).Error()
	}
	return described
}

func (o *Observer) reportRollCall(ctx context.Context, report *api.Status) {
	online, err := o.Online(ctx)
	if errors.Is(err, serverless.ErrConnecting) {
		report.Notices = append(report.Notices, "Still connecting to the host.")
	} else if err != nil {
		report.Notices = append(report.Notices,
			"The host is not connected, and the session has no rendezvous. Idle peers may be online though they are not shown so.")
	}
	for i := range report.Peers {
		peer := &report.Peers[i]
		peer.Online = peer.Online || online[peer.ID]
	}
}

// awaitFirstPaths keeps a node that has just come up from calling a peer unreachable
// before its greeting could have been answered.
func (o *Observer) awaitFirstPaths(ctx context.Context, peers []api.Peer) {
	if time.Since(o.Started) > servers.StartGrace {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, Timeout/2)
	defer cancel()
	for _, peer := range peers {
		if peer.Online && o.Transport.Path(peer.ID).Kind == punch.Unreachable {
			_, _ = o.Transport.Socket.Ping(ctx, peer.ID) // its path then says how that went
		}
	}
}

func (o *Observer) reportPaths(report *api.Status) {
	for i := range report.Peers {
		peer := &report.Peers[i]
		path := o.Transport.Path(peer.ID)
		peer.Path, peer.Endpoint, peer.Reason = describePath(path.Kind), path.Endpoint, path.Reason
		peer.RTTms, peer.Via = milliseconds(path.RTT), via(o.Roster.Current(), path)
		peer.RxBytes, peer.TxBytes = o.Transport.Mux.Traffic(peer.ID)
		peer.Online = peer.Online || transport.Works(path)
	}
}

func (o *Observer) reportClones(report *api.Status) {
	cloned, later := o.Transport.Servers.Cloned()
	if by := o.Superseded(); by != nil {
		report.Notices = append(report.Notices, fmt.Sprintf("This machine is no longer the host: %v.", authority.Superseded(by)))
	} else if later {
		report.Notices = append(report.Notices, "Another running machine has this machine's key, as after cloning a disk, and was running first. "+
			"If this is the copy, run `tunneld leave --local` here and join with a new invite.")
	} else if cloned {
		report.Notices = append(report.Notices, "Another running machine has this machine's key, as after cloning a disk. "+
			"This one started first, and keeps its place. On the copy, run `tunneld leave --local` and join with a new invite.")
	}
	for i := range report.Peers {
		peer := &report.Peers[i]
		if peer.Cloned = peer.Cloned || o.Transport.Socket.Path(peer.ID).Cloned; peer.Cloned {
			report.Notices = append(report.Notices, fmt.Sprintf("Two running machines have the key of %s, as after cloning a disk, "+
				"and only one gets its traffic. On the copy, run `tunneld leave --local` and join with a new invite.", peer.Name))
		}
	}
}

// Peers returns those of a Status.
func (o *Observer) Peers(ctx context.Context) []api.Peer { return o.Status(ctx).Peers }

// PeerNamed finds a peer among those of a status, which are in order of name.
func PeerNamed(peers []api.Peer, name string) (api.Peer, bool) {
	i, ok := slices.BinarySearchFunc(peers, name, func(peer api.Peer, name string) int { return strings.Compare(peer.Name, name) })
	if !ok {
		return api.Peer{}, false
	}
	return peers[i], true
}
