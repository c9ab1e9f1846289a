package store

import "tunneld/identity"

// SetUp is what a daemon remembers of its set-up. It outlives a membership.
type SetUp struct {
	// Invite is the key of the one that goes with Member. It is not used again unasked.
	Invite identity.ID `json:"invite,omitzero"`
	Member identity.ID `json:"member,omitzero"`
	// Paused keeps a machine from joining after `down`.
	Paused bool `json:"paused,omitempty"`
	// The rest is what the set-up gave, to be taken back if the next does not.
	Routes   Routes     `json:"routes,omitzero"`
	ExitNode bool       `json:"exit_node,omitempty"`
	Exposed  []Exposure `json:"exposed,omitempty"`
}

// An Exposure is a port that a userspace member exposes.
type Exposure struct {
	Port      uint16 `json:"port"`
	LocalPort uint16 `json:"local_port"`
	UDP       bool   `json:"udp,omitempty"`
}
