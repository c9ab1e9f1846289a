package api

import (
	"net/http"
	"time"
)

// CheckReady succeeds if the tunnel works, and otherwise fails with CodeNotReady and the reason.
var CheckReady = Route[None, None]{http.MethodGet, "/v1/ready", Anyone, 10 * time.Second}

// CodeNotReady means that the tunnel does not work, or not yet.
const CodeNotReady Code = "not_ready"
