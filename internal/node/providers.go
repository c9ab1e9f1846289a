package node

import (
	"context"
	"net"
	"net/http"
	"time"
)

// providerClient reaches OpenID providers beneath the tunnel, as the node does its servers.
func (c Config) providerClient() *http.Client {
	if c.Providers != nil {
		return &http.Client{Transport: c.Providers}
	}
	return &http.Client{Transport: &http.Transport{
		Proxy:               c.Proxy,
		DialContext:         func(ctx context.Context, _, address string) (net.Conn, error) { return c.Network.DialTCP(ctx, address) },
		ForceAttemptHTTP2:   true,
		TLSHandshakeTimeout: 10 * time.Second,
		IdleConnTimeout:     30 * time.Second,
	}}
}
