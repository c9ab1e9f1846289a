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

// Proxy says where the daemon serves SOCKS5 and HTTP.
type Proxy struct {
	Address netip.AddrPort `json:"address,omitzero"` // zero for nowhere
	// Password is asked of every client. With none, the one in force stays. No answer has it.
	Password string `json:"password,omitempty"`
	// Protected says, in an answer, that there is a password.
	Protected bool `json:"protected,omitempty"`
}

// An Exposure lets peers reach a port on the loopback of a userspace member.
type Exposure struct {
	Port      uint16 `json:"port"`          // at the member's virtual addresses
	LocalPort uint16 `json:"local_port"`    // the same as Port if zero
	UDP       bool   `json:"udp,omitempty"` // and else TCP
}

// Exposed lists exposures in the order of their ports.
type Exposed struct {
	Ports []Exposure `json:"ports"`
	// UDPPorts is missing from the answer of a daemon that takes every port for TCP.
	UDPPorts []Exposure `json:"udp_ports"`
}
