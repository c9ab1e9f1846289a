package api

import (
	"net/http"
	"time"

	"tunneld/identity"
)

// The routes of the web console.
var (
	OpenConsole  = Route[ConsoleRequest, ConsoleLink]{http.MethodPost, "/v1/console", Owner, 10 * time.Second}
	CloseConsole = Route[None, None]{http.MethodPost, "/v1/console/stop", Owner, 10 * time.Second}
	GetSelf      = Route[None, Self]{http.MethodGet, "/v1/self", Anyone, 10 * time.Second}
)

// TopicConsole is the topic of findings on the web console.
const TopicConsole Topic = "console"

// ConsoleRequest asks for a link to the console.
type ConsoleRequest struct {
	Port uint16 `json:"port,omitempty"` // on loopback; the usual one, or a free one, if zero
}

// A ConsoleLink lets one browser into the console, with the caller's rights. It is a secret.
type ConsoleLink struct {
	Link    string    `json:"link"`
	Port    uint16    `json:"port"`
	Expires time.Time `json:"expires"` // unless it has been used by then
	// Inside is where the console is served in the tunnel, if it is.
	Inside string `json:"inside,omitempty"`
}

// Self is this machine's place in its session. Unlike a Status, it is as quick in a large one as in a small.
type Self struct {
	Member  `json:"self,omitzero"`
	State   State            `json:"state"`
	Session identity.Session `json:"session,omitzero"`
	Domain  string           `json:"domain,omitempty"`
	Admin   AdminRole        `json:"admin,omitempty"` // full for a host, at any level
}
