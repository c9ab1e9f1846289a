package api

import (
	"net/http"
	"time"
)

// Access says who may call a route.
type Access int

// The kinds of access. The zero value is the strict one.
const (
	Owner  Access = iota // root, or the user that the daemon runs as
	Anyone               // every local user
)

// A Route is one call of the API, which takes a Req and gives a Resp. The
// command line uses its Call and the daemon its Handle, so the two cannot
// disagree.
type Route[Req, Resp any] struct {
	method  string // a GET carries no request
	path    string
	access  Access
	timeout time.Duration // how long the daemon may work on one call
}

// None is the request or the response of a route that needs none.
type None struct{}

// The routes that run a session.
var (
	GetStatus    = Route[None, Status]{http.MethodGet, "/v1/status", Anyone, 10 * time.Second}
	Ping         = Route[PingRequest, Pong]{http.MethodPost, "/v1/ping", Anyone, 5 * time.Second}
	Up           = Route[UpRequest, UpResult]{http.MethodPost, "/v1/up", Owner, time.Minute}
	Down         = Route[None, Status]{http.MethodPost, "/v1/down", Owner, 2 * time.Minute}
	CreateInvite = Route[InviteRequest, Invite]{http.MethodPost, "/v1/invites", Owner, 30 * time.Second}
	Connect      = Route[ConnectRequest, None]{http.MethodPost, "/v1/connect", Owner, 30 * time.Second}
)
