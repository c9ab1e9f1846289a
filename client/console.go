package client

import (
	"context"

	"tunneld/internal/api"
)

// What the calls about the web console take and return. `go doc tunneld/internal/api NAME` describes the fields.
type (
	// A ConsoleLink lets one browser into the console. It is a secret.
	ConsoleLink = api.ConsoleLink
	// ConsoleRequest asks for a link to the console.
	ConsoleRequest = api.ConsoleRequest
	// Self is this machine's place in its session.
	Self = api.Self
)

// TopicConsole is the topic of findings on the web console.
const TopicConsole = api.TopicConsole

// OpenConsole serves the web console on loopback, and returns a link that works once.
func (c Client) OpenConsole(ctx context.Context, req ConsoleRequest) (ConsoleLink, error) {
	return call(ctx, c, api.OpenConsole, req)
}

// CloseConsole stops serving it there, and signs every browser out.
func (c Client) CloseConsole(ctx context.Context) error {
	_, err := call(ctx, c, api.CloseConsole, api.None{})
	return err
}

// Self describes this machine without its peers.
func (c Client) Self(ctx context.Context) (Self, error) {
	return call(ctx, c, api.GetSelf, api.None{})
}
