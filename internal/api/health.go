package api

import (
	"net/http"
	"time"
)

// CheckHealth succeeds unless the daemon is stuck. It sends nothing to the
// network, and says nothing about the tunnel: a daemon that is down is healthy.
var CheckHealth = Route[None, None]{http.MethodGet, "/v1/health", Anyone, 10 * time.Second}
