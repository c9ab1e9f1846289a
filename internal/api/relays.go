package api

import (
	"net/http"
	"net/netip"
	"time"
)

// The routes that say which members relay.
var (
	ListRelays  = Route[None, Relays]{http.MethodGet, "/v1/relays", Anyone, 10 * time.Second}
	AddRelay    = Route[RelayRequest, Relays]{http.MethodPost, "/v1/relays/add", Owner, 30 * time.Second}
	RemoveRelay = Route[RelayRequest, Relays]{http.MethodPost, "/v1/relays/remove", Owner, 30 * time.Second}
)

// TopicRelays is the topic of findings on members that relay, or could.
const TopicRelays Topic = "relays"

// RelayRequest names a member by its name, a virtual address or its ID.
type RelayRequest struct {
	Member string `json:"member"`
}

// Relays are the members that pass on the traffic of those with no direct path.
type Relays struct {
	Relays  []Relay  `json:"relays"`
	Notices []string `json:"notices,omitempty"`
}

// A Relay is a member that relays, as this node sees it.
type Relay struct {
	Member
	// Addresses are where members look for it when no server answers.
	Addresses []netip.AddrPort `json:"addresses"`
	Online    bool             `json:"online"`
	// Peers names those that this node now reaches through it.
	Peers []string `json:"peers"`
}

// Relaying is what a relay has carried since its daemon started, together with any
// rendezvous inside that daemon.
type Relaying struct {
	Bytes   uint64 `json:"bytes"`
	Packets uint64 `json:"packets"`
	Limit   int64  `json:"limit,omitempty"` // bytes a second
	// Dropped counts the packets that were over the limit, since that was set.
	Dropped uint64 `json:"dropped"`
}
