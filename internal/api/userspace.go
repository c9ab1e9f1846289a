package api

import (
	"net/http"
	"net/netip"
	"time"
)

// The calls for a member's proxy and exposed ports. Each answers with the state that it leaves.
var (
	SetProxy    = Route[Proxy, Proxy]{http.MethodPost, "/v1/proxy", Owner, 30 * time.Second}
	ListExposed = Route[None, Exposed]{http.MethodGet, "/v1/exposed", Anyone, 10 * time.Second}
	Expose      = Route[Exposure, Exposed]{http.MethodPost, "/v1/exposed/add", Owner, 30 * time.Second}
	Unexpose    = Route[Exposure, Exposed]{http.MethodPost, "/v1/exposed/remove", Owner, 30 * time.Second}
)

// Proxy says where the daemon serves SOCKS5 and HTTP CONNECT.
type Proxy struct {
	Address netip.AddrPort `json:"address,omitzero"` // zero for nowhere
}

// An Exposure lets peers reach a TCP port on the loopback of a userspace member.
type Exposure struct {
	Port      uint16 `json:"port"`       // at the member's virtual addresses
	LocalPort uint16 `json:"local_port"` // the same as Port if zero
}

// Exposed lists exposures in the order of their ports.
type Exposed struct {
	Ports []Exposure `json:"ports"`
}
