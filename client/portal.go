package client

import (
	"context"

	"tunneld/internal/api"
)

// What the calls about the self-service page take and return. `go doc tunneld/internal/api NAME` describes the fields.
type (
	// Portal describes this machine's self-service page.
	Portal = api.Portal
	// PortalSettings say how it is served.
	PortalSettings = api.PortalSettings
)

// TopicPortal is the topic of findings on the self-service page.
const TopicPortal = api.TopicPortal

// Portal describes the self-service page.
func (c Client) Portal(ctx context.Context) (Portal, error) {
	return call(ctx, c, api.GetPortal, api.None{})
}

// OpenPortal serves it from now on, and returns once it has its certificate.
func (c Client) OpenPortal(ctx context.Context, req PortalSettings) (Portal, error) {
	return call(ctx, c, api.OpenPortal, req)
}

// ClosePortal stops serving it. Devices stay.
func (c Client) ClosePortal(ctx context.Context) (Portal, error) {
	return call(ctx, c, api.ClosePortal, api.None{})
}
