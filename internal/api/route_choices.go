package api

import (
	"net/http"
	"net/netip"
	"time"
)

// The calls by which a machine chooses among subnets for itself. UseRoute takes the router as Member.
var (
	IgnoreRoute = Route[RouteRequest, Routing]{http.MethodPost, "/v1/routes/ignore", Owner, 30 * time.Second}
	UseRoute    = Route[RouteRequest, Routing]{http.MethodPost, "/v1/routes/use", Owner, 30 * time.Second}
	ResetRoute  = Route[RouteRequest, Routing]{http.MethodPost, "/v1/routes/reset", Owner, 30 * time.Second}
)

// A RouteChoice is what this machine's user has decided for a network.
type RouteChoice struct {
	Route netip.Prefix `json:"route"`
	Via   *Member      `json:"via"` // null if it is ignored
	// Problem says why Via does not lead there, which leaves the network unreachable.
	Problem string `json:"problem,omitempty"`
}
