// Package api is the daemon's local API: JSON over HTTP on a Unix socket. Its
// types are also what the command line prints with --json, so fields are added
// but never renamed or removed.
package api

import (
	"net/netip"
	"time"

	"tunneld/identity"
)

// State is where a daemon stands.
type State string

// The states.
const (
	StateNew     State = "new"  // in no session
	StateDown    State = "down" // a member, with the interface off
	StateUp      State = "up"
	StateRemoved State = "removed" // by the host; a new invite ends it
)

// Path is the way that traffic to a peer takes.
type Path string

// The paths.
const (
	PathIdle        Path = "idle"
	PathDirect      Path = "direct"
	PathRelay       Path = "relay"
	PathUnreachable Path = "unreachable"
	PathGuest       Path = "guest" // through the guest's gateway
)

// Status describes a daemon and its session.
type Status struct {
	State     State            `json:"state"`
	Session   identity.Session `json:"session,omitzero"`
	Self      Member           `json:"self,omitzero"`
	Interface string           `json:"interface,omitempty"`
	Peers     []Peer           `json:"peers"`
	Servers   []Server         `json:"servers,omitempty"`
	ExitNode  *ExitNode        `json:"exit_node,omitempty"`
	Relaying  *Relaying        `json:"relaying,omitempty"` // nil unless this machine is a relay
	// RouteChoices are those of `routes ignore` and `routes use`.
	RouteChoices []RouteChoice `json:"route_choices,omitempty"`
	// Userspace says that the daemon has no interface. Socks is its proxy, if any.
	Userspace bool           `json:"userspace,omitempty"`
	Socks     netip.AddrPort `json:"socks,omitzero"`
	// Ready says that the tunnel works. Waiting says why the daemon's set-up does not hold yet.
	Ready   bool   `json:"ready"`
	Waiting string `json:"waiting,omitempty"`
	// Notices are whole sentences on what is wrong and what to do about it.
	Notices []string `json:"notices,omitempty"`
}

// Member is an entry of the roster.
type Member struct {
	Name string      `json:"name"`
	ID   identity.ID `json:"id"`
	IPv4 netip.Addr  `json:"ipv4"`
	IPv6 netip.Addr  `json:"ipv6"`
	Host bool        `json:"host,omitempty"`
	// Gateway names the member that a guest is behind.
	Gateway string `json:"gateway,omitempty"`
	User    string `json:"user,omitempty"`
	// Ends is when its access or its sign-in does, whichever is first.
	Ends     time.Time  `json:"ends,omitzero"`
	Inactive Inactivity `json:"inactive,omitempty"`
}

// Peer is another member, as this node sees it.
type Peer struct {
	Member
	Online   bool      `json:"online"`
	Unknown  bool      `json:"unknown,omitempty"` // it may be online, at servers that did not say
	LastSeen time.Time `json:"last_seen,omitzero"`
	Path     Path      `json:"path"`
	Endpoint string    `json:"endpoint"`      // the peer's address, or the relay's
	Via      string    `json:"via,omitempty"` // the member that relays; empty for a server
	RTTms    float64   `json:"rtt_ms"`
	RxBytes  uint64    `json:"rx_bytes"`
	TxBytes  uint64    `json:"tx_bytes"`
	Reason   string    `json:"reason"`           // why the path is not direct, and what would fix it
	Cloned   bool      `json:"cloned,omitempty"` // two running machines have its key
}

// Server is a rendezvous, as this node sees it.
type Server struct {
	ID        identity.ID `json:"id"`
	Address   string      `json:"address"`
	Connected bool        `json:"connected"`
	Home      bool        `json:"home,omitempty"` // one of the two that this node keeps to in a large session
	TCP       bool        `json:"tcp,omitempty"`  // UDP does not get through to it
	RTTms     float64     `json:"rtt_ms"`
	Error     string      `json:"error,omitempty"`
}

// UpRequest hosts if Host is set, joins if Invite is, and otherwise resumes.
type UpRequest struct {
	Name   string       `json:"name,omitempty"` // the machine's host name if empty
	Invite string       `json:"invite,omitempty"`
	Host   *HostOptions `json:"host,omitempty"`
	// Token is a workload's, for the invite of a trust.
	Token string `json:"token,omitempty"`
	// FirstInvite shapes the invite that hosting gives: DefaultFirstInvite if zero.
	FirstInvite InviteRequest `json:"first_invite,omitzero"`
	NoInvite    bool          `json:"no_invite,omitempty"` // hosting gives none
}

// HostOptions shape a new session. With neither Direct nor Rendezvous, a
// rendezvous runs inside the daemon.
type HostOptions struct {
	Direct     bool         `json:"direct,omitempty"`
	Rendezvous []string     `json:"rendezvous,omitempty"`  // locators
	Advertise  []string     `json:"advertise,omitempty"`   // names or addresses by which others reach this machine
	ListenTCP  string       `json:"listen_tcp,omitempty"`  // of the built-in rendezvous, as host:port
	RelayLimit int64        `json:"relay_limit,omitempty"` // bytes a second for each member; negative lifts an earlier limit
	Range      netip.Prefix `json:"range,omitzero"`
}

// UpResult is the status after an up, with a first invite if it asked to host.
type UpResult struct {
	Status
	*Invite
}

// InviteRequest asks the host for an invite.
type InviteRequest struct {
	Uses int           `json:"uses"`
	TTL  time.Duration `json:"ttl_ns"`
	// What those who join with the invite become.
	Name      string   `json:"name,omitempty"`
	Tags      []string `json:"tags,omitempty"`
	Ephemeral bool     `json:"ephemeral,omitempty"`
	// These four raise the session to level 2; with Force, even if that cuts off old nodes.
	User    string        `json:"user,omitempty"`
	Lasts   time.Duration `json:"lasts_ns,omitempty"` // from joining until access ends
	Approve bool          `json:"approve,omitempty"`  // joiners wait for an admin
	Replace string        `json:"replace,omitempty"`  // a member whose place the joiner takes; it goes with no other terms
	Force   bool          `json:"force,omitempty"`
}

// DefaultFirstInvite lets a new host bring in a handful of machines with the
// one invite that it is shown.
var DefaultFirstInvite = InviteRequest{Uses: 10, TTL: 24 * time.Hour}

// Invite is a new invite. Its text is a secret, and is shown only here.
type Invite struct {
	Text     string  `json:"invite"`
	ID       string  `json:"invite_id"`
	Replaces *Member `json:"replaces,omitempty"`
	// LostGuests are those of the replaced member, which go with it.
	LostGuests []string  `json:"lost_guests,omitempty"`
	Uses       int       `json:"uses"`
	Expires    time.Time `json:"expires"`
	// Reach says in whole sentences from where the invite will work.
	Reach   string `json:"reach"`
	LANOnly bool   `json:"lan_only"`
	// FailingTests tell of the policy's tests that its joiner would make fail.
	FailingTests []string `json:"failing_tests,omitempty"`
}

// ConnectRequest gives a member's direct address.
type ConnectRequest struct {
	Peer    string `json:"peer"`    // a name, a virtual address or an ID
	Address string `json:"address"` // host:port
}

// PingRequest asks for one ping.
type PingRequest struct {
	Peer string `json:"peer"` // a name, a virtual address or an ID
}

// Pong is one answer to a ping.
type Pong struct {
	Peer     Member  `json:"peer"`
	Path     Path    `json:"path"`
	Endpoint string  `json:"endpoint"`
	Via      string  `json:"via,omitempty"` // the member that relays; empty for a server
	RTTms    float64 `json:"rtt_ms"`
	Reason   string  `json:"reason,omitempty"`
	// Policy says what the policy keeps apps from sending to the peer, if anything.
	Policy string `json:"policy,omitempty"`
}
