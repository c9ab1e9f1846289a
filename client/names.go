package client

import (
	"context"

	"tunneld/internal/api"
)

// What the calls about names take and return. `go doc tunneld/internal/api NAME` describes the fields.
type (
	// DNS is a session's domain, records and forwards.
	DNS = api.DNS
	// A DNSForward sends the names under a domain to servers, through the tunnel.
	DNSForward = api.DNSForward
	// A DNSRecord is a name under the session's domain.
	DNSRecord = api.DNSRecord
	// DNSRequest names a record, a domain, or a network for its reverse zones.
	DNSRequest = api.DNSRequest
)

// DNS returns the session's domain, records and forwards.
func (c Client) DNS(ctx context.Context) (DNS, error) {
	return call(ctx, c, api.GetDNS, api.None{})
}

// AddDNSRecord makes a name lead to targets, in place of any earlier ones. It raises the session to level 2.
func (c Client) AddDNSRecord(ctx context.Context, req DNSRequest) (DNS, error) {
	return call(ctx, c, api.AddDNSRecord, req)
}

// AddDNSForward sends a domain to servers, in place of any earlier ones. It raises the session to level 2.
func (c Client) AddDNSForward(ctx context.Context, req DNSRequest) (DNS, error) {
	return call(ctx, c, api.AddDNSForward, req)
}

// RemoveDNS removes a record or a forward.
func (c Client) RemoveDNS(ctx context.Context, req DNSRequest) (DNS, error) {
	return call(ctx, c, api.RemoveDNS, req)
}

// SetDNSDomain gives the session another domain. It raises the session to level 2.
func (c Client) SetDNSDomain(ctx context.Context, req DNSRequest) (DNS, error) {
	return call(ctx, c, api.SetDNSDomain, req)
}
