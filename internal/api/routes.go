package api

import (
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"time"
)

// The calls for subnets and exit nodes. Each change answers with the state that it leaves.
var (
	GetRoutes     = Route[None, Routing]{http.MethodGet, "/v1/routes", Anyone, 10 * time.Second}
	OfferRoute    = Route[RouteRequest, Routing]{http.MethodPost, "/v1/routes/offer", Owner, 30 * time.Second}
	WithdrawRoute = Route[RouteRequest, Routing]{http.MethodPost, "/v1/routes/withdraw", Owner, 30 * time.Second}
	ApproveRoute  = Route[RouteRequest, Routing]{http.MethodPost, "/v1/routes/approve", Owner, 30 * time.Second}
	CheckApproval = Route[RouteRequest, ApprovalCheck]{http.MethodPost, "/v1/routes/approve/check", Owner, 10 * time.Second}
	RevokeRoute   = Route[RouteRequest, Routing]{http.MethodPost, "/v1/routes/revoke", Owner, 30 * time.Second}
	SetExitNode   = Route[ExitNodeRequest, Routing]{http.MethodPost, "/v1/exit-node", Owner, 30 * time.Second}
)

// TopicRoutes is the topic of findings on subnets and exit nodes.
const TopicRoutes Topic = "routes"

// A Destination is where a route leads: a network, or the internet. As text it
// is a CIDR or "exit". The zero value is neither.
type Destination struct {
	Network netip.Prefix
	Exit    bool
}

// ParseDestination reads a CIDR, one address, or "exit". It refuses what
// could not be routed, or was probably meant otherwise.
func ParseDestination(text string) (Destination, error) {
	text = strings.TrimSpace(text)
	if strings.EqualFold(text, "exit") {
		return Destination{Exit: true}, nil
	}
	p, err := netip.ParsePrefix(text)
	if addr, notAddr := netip.ParseAddr(text); notAddr == nil && addr.Zone() == "" {
		p, err = addr.Prefix(addr.BitLen())
	}
	switch addr := p.Addr(); {
	case err != nil || addr.Is4In6():
		err = fmt.Errorf("%.60q is neither a network such as 192.168.1.0/24 nor the word exit", text)
	case p.Bits() == 0:
		err = fmt.Errorf("%s is the whole internet; write `exit` instead", p)
	case p.Bits() < widestRoute:
		err = fmt.Errorf("%s is a share of the whole internet; name a network of /%d or smaller, or write `exit`", p, widestRoute)
	case p != p.Masked():
		err = fmt.Errorf("%s has host bits set; write %s for the network, or %s for the one machine",
			p, p.Masked(), netip.PrefixFrom(addr, addr.BitLen()))
	case !addr.IsGlobalUnicast():
		err = fmt.Errorf("%s cannot be routed: loopback, link-local and multicast addresses never leave their network", p)
	default:
		return Destination{Network: p}, nil
	}
	return Destination{}, err
}

// widestRoute is the length of fc00::/7, the widest private network.
const widestRoute = 7

func (d Destination) String() string {
	if d.Exit {
		return "exit"
	}
	return d.Network.String()
}

// MarshalText implements encoding.TextMarshaler.
func (d Destination) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Destination) UnmarshalText(text []byte) (err error) {
	*d, err = ParseDestination(string(text))
	return err
}

// A RouteSet is all that one member offers.
type RouteSet struct {
	Prefixes []netip.Prefix `json:"prefixes,omitempty"`
	Exit     bool           `json:"exit,omitempty"`
}

// RouteRequest names routes of one member.
type RouteRequest struct {
	Member string        `json:"member,omitempty"` // to approve, revoke or use: a name, a virtual address or an ID
	Routes []Destination `json:"routes"`
	// The rest are for an offer, and replace the options with which Routes were offered before.
	NoNAT bool         `json:"no_nat,omitempty"` // keep source addresses, and let the subnets open flows
	As    netip.Prefix `json:"as,omitzero"`      // the prefix under which members see the one subnet
}

// An ApprovalCheck is what to know before an approval.
type ApprovalCheck struct {
	// Warnings name the subnets for which the member would become a standby of others.
	Warnings []string `json:"warnings,omitempty"`
}

// AutoExit stands for the nearest exit node that works, unless one has that name.
const AutoExit = "auto"

// ExitNodeRequest chooses an exit node.
type ExitNodeRequest struct {
	Member string `json:"member"` // a name, a virtual address, an ID or "auto"; empty for none
}

// Routing is the session's routes as this machine sees them.
type Routing struct {
	Routes   []RouteStatus `json:"routes"`
	ExitNode *ExitNode     `json:"exit_node"` // null unless one is chosen
	Choices  []RouteChoice `json:"route_choices,omitempty"`
	Notices  []string      `json:"notices,omitempty"`
}

// RouteStatus is one destination through one member.
type RouteStatus struct {
	Route    Destination `json:"route"`
	Via      Member      `json:"via"`
	Offered  bool        `json:"offered"`
	Approved bool        `json:"approved"`
	InUse    bool        `json:"in_use"`           // this machine sends by it, or serves it
	Reason   string      `json:"reason,omitempty"` // why it is not in use
	NoNAT    bool        `json:"no_nat,omitempty"` // it is offered without NAT
	// ApprovedByTag is the router's tag for which the policy approves the route, if it does.
	ApprovedByTag string `json:"approved_by_tag,omitempty"`
	// Real is the LAN that Route stands for, if it is offered under another prefix. Only its router knows.
	Real netip.Prefix `json:"real,omitzero"`
	// ReturnRoutes are what the LAN's gateway needs, if this machine offers it without NAT.
	ReturnRoutes []StaticRoute `json:"return_routes,omitempty"`
}

// A StaticRoute leads from a LAN into the tunnel.
type StaticRoute struct {
	To  netip.Prefix `json:"to"`
	Via netip.Addr   `json:"via,omitzero"` // this machine's address on the LAN; zero if other routers lie between
}

// Command returns the one that adds the route on Linux.
func (r StaticRoute) Command() string {
	if !r.Via.IsValid() {
		return fmt.Sprintf("ip route add %s via NEXT-HOP-TO-THIS-MACHINE", r.To)
	}
	return fmt.Sprintf("ip route add %s via %s", r.To, r.Via)
}

// ExitNode is the member that this machine has chosen as its exit. Only its ID
// is known once it has left the session.
type ExitNode struct {
	Member
	// Auto says that the daemon picked it, and will pick another if it fails.
	Auto bool `json:"auto,omitempty"`
	// Problem says why traffic to the internet is blocked; empty if it flows.
	Problem string `json:"problem,omitempty"`
}
