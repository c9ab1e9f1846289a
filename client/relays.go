package client

import (
	"context"

	"tunneld/internal/api"
)

// What the calls about relays take and return. `go doc tunneld/internal/api NAME` describes the fields.
type (
	// Relays are the members that pass on the traffic of those with no direct path.
	Relays = api.Relays
	// A Relay is one of them.
	Relay = api.Relay
	// RelayRequest names a member.
	RelayRequest = api.RelayRequest
	// Relaying is what a relay has carried.
	Relaying = api.Relaying
)

// TopicRelays is the topic of findings on members that relay, or could.
const TopicRelays = api.TopicRelays

// ListRelays returns the members that relay.
func (c Client) ListRelays(ctx context.Context) (Relays, error) {
	return call(ctx, c, api.ListRelays, api.None{})
}

// AddRelay makes a member a relay, or refreshes the addresses of one.
func (c Client) AddRelay(ctx context.Context, req RelayRequest) (Relays, error) {
	return call(ctx, c, api.AddRelay, req)
}

// RemoveRelay has a member relay no more.
func (c Client) RemoveRelay(ctx context.Context, req RelayRequest) (Relays, error) {
	return call(ctx, c, api.RemoveRelay, req)
}
