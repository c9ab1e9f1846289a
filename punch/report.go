package punch

import (
	"fmt"
	"slices"
	"time"

	"tunneld/identity"
)

// A PathKind says how traffic reaches a peer.
type PathKind int

// The kinds of path.
const (
	Idle PathKind = iota // the peer is not in use
	Direct
	Relay
	Unreachable
)

func (k PathKind) String() string { return [...]string{"idle", "direct", "relay", "unreachable"}[k] }

// A Path describes the way to a peer.
type Path struct {
	Kind     PathKind
	Endpoint string // the peer's address, or the relay's
	RTT      time.Duration
	MTU      int         // the largest datagram that is sent whole; 0 until measured
	Reason   string      // why the path is not direct, and what would fix it
	Via      identity.ID // the member that relays; zero for a server
	Cloned   bool        // two machines answer with the peer's key
}

// An obstacle is why punching has not given a direct path.
type obstacle int

const (
	stillTrying obstacle = iota
	missed
	overBudget
	sprayOff // from here on, another try would end the same way
	bothRandom
	neitherStable
	weHaveNoUDP
	peerHasNoUDP
	noCommonFamily
)

func (o obstacle) lasting() bool { return o >= sprayOff }

func (o obstacle) explain(port uint16) string {
	forward := fmt.Sprintf("forward UDP %d on either router", port)
	return [...]string{
		stillTrying:    "looking for a direct path",
		missed:         "no direct attempt has got through yet; allow UDP between the two, or " + forward,
		overBudget:     "the next attempt waits, to spare a router's table; " + forward + " to go direct at once",
		sprayOff:       "a NAT changes ports, and spraying is turned off; turn it on, or " + forward,
		bothRandom:     "both NATs pick random ports; " + forward,
		neitherStable:  "one NAT picks random ports and the other counts them upward; " + forward,
		weHaveNoUDP:    "this network blocks UDP, so traffic goes over TCP; allow outgoing UDP",
		peerHasNoUDP:   "its network blocks UDP, so its traffic goes over TCP; allow outgoing UDP there",
		noCommonFamily: "one machine has only IPv6 and the other only IPv4; give either one the kind that it lacks",
	}[o]
}

func (m *machine) report(p *peer, port uint16) Path {
	if p == nil || !p.current.proven() && !m.active(p) {
		return Path{}
	}
	pa := p.current
	if !pa.proven() || pa.member != nil && !pa.member.reached() {
		return Path{Kind: Unreachable, Reason: m.whyUnreachable(p)}
	}
	out := Path{Kind: Direct, Endpoint: pa.addr.String(), RTT: pa.rtt, Cloned: m.cloned(p)}
	if pa.mtu.known {
		out.MTU = pa.mtu.size
	}
	if pa.relayed() {
		out.Kind, out.Reason = Relay, p.rounds.obstacle.explain(port)
	}
	if pa.relay != nil {
		out.Endpoint = pa.relay.address()
	} else if pa.member != nil {
		out.Endpoint, out.Via = pa.member.at.addr.String(), pa.member.id
	}
	return out
}

func (m *machine) whyUnreachable(p *peer) string {
	switch {
	case slices.ContainsFunc(m.servers, (*server).working), slices.ContainsFunc(m.relays, (*relayMember).reached):
		return "it does not answer, even through the relay; check that tunneld is up there"
	case len(m.servers) > 0:
		return "no rendezvous answers, nor does it at any known address; check this machine's network, and the server"
	case slices.ContainsFunc(m.relays, func(r *relayMember) bool { return r.id != p.id }):
		return "no relay answers, nor does it at any known address; check this machine's network, and those in `tunneld relays`"
	case slices.ContainsFunc(p.paths, (*path).direct):
		return "it does not answer at any known address; check that it is up, then give another with `tunneld connect`, or ask `tunneld doctor` for a relay"
	}
	return "no address is known for it; give one with `tunneld connect`"
}
