package status

import (
	"context"
	"strings"
	"time"

	"tunneld/internal/api"
	"tunneld/internal/feature/doctor"
	"tunneld/internal/peer/transport"
	"tunneld/internal/session/roster"
	"tunneld/rendezvous"
)

const pingTimeout = 5 * time.Second

// Ping measures the round trip to a peer, waking it if it is idle.
func (o *Observer) Ping(ctx context.Context, peer string) (api.Pong, error) {
	m, err := FindPeer(o.Roster, peer)
	if err != nil {
		return api.Pong{}, err
	}
	if err := transport.Barrier(o.Roster.Current(), o.Roster.Self(), m.ID); err != nil {
		return api.Pong{}, api.Errorf(api.CodePolicy, "%v", err)
	}
	if o.Transport.Shuns(m.ID) {
		return api.Pong{}, api.Errorf(api.CodePolicy, "no rule connects %s with this machine, so the policy allows no path to it; see `tunneld policy show`", m.Name)
	}
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	path, err := o.Transport.Ping(ctx, m.ID)
	if err != nil {
		reason := path.Reason
		if reason == "" {
			reason = "it may be offline; see `tunneld status`"
		}
		return api.Pong{}, api.Errorf(api.CodeTimeout, "no reply from %s: %s", m.Name, strings.TrimSuffix(reason, "."))
	}
	return api.Pong{
		Peer:     Member(o.Roster.Current(), m),
		Path:     describePath(path.Kind),
		Endpoint: path.Endpoint,
		Via:      via(o.Roster.Current(), path),
		RTTms:    milliseconds(path.RTT),
		Reason:   path.Reason,
		Policy:   o.Limits(m),
	}, nil
}

// Gauges are how a daemon stands at one moment. They are zero while it is down.
type Gauges struct {
	Up, Ready              bool
	Members                int
	Peers                  map[api.Path]int
	Servers                int
	ServersUDP, ServersTCP int               // those that are connected
	Rendezvous             rendezvous.Census // of the embedded one
}

// Gauges describes the node in numbers. Unlike Status, it asks nothing of the network.
func (o *Observer) Gauges() Gauges {
	r := o.Roster.Current()
	g := Gauges{Up: true, Members: r.Len(), Peers: make(map[api.Path]int)}
	for m := range r.Members() {
		if m.ID != o.Roster.Self() {
			g.Peers[describePath(o.Transport.Socket.Path(m.ID).Kind)]++
		}
	}
	for _, server := range o.ownServers() {
		g.Servers++
		if described := describeServer(server); described.Connected && described.TCP {
			g.ServersTCP++
		} else if described.Connected {
			g.ServersUDP++
		}
	}
	return g
}

// firstAnswerTime is how long a server that is new to the node is not blamed for silence.
const firstAnswerTime = 2 * time.Second

// CheckNetwork completes network with what the servers show. It sends nothing to peers.
func (o *Observer) CheckNetwork(ctx context.Context, network doctor.Network) []doctor.Finding {
	for _, server := range o.ownServers() {
		ctx, cancel := context.WithDeadline(ctx, server.Dialled.Add(firstAnswerTime))
		_ = server.Ready(ctx) // a failure is among the findings
		cancel()
	}
	network.Checkup, _ = o.Transport.Socket.Checkup(ctx) // the findings explain an empty one
	homes := o.Transport.Servers.Homes()
	for _, server := range o.ownServers() {
		facts := doctor.Server{ServerStatus: server.Carrier.Status(), Embedded: server.ID == o.Transport.Servers.Embedded.ID}
		facts.Home = roster.IndexOfServer(homes, server.ID) >= 0
		if err := server.Err(); err != nil { // the carrier is the first to notice a silence
			facts.Err = server.Cause(err)
		}
		network.Servers = append(network.Servers, facts)
	}
	return network.Findings()
}
