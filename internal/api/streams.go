package api

import (
	"net/http"
	"time"
)

// The codes of streams that fail.
const (
	CodeOffline    Code = "offline"     // the peer does not answer, or the link to it ended
	CodePolicy     Code = "policy"      // the session's policy forbids it
	CodeRefused    Code = "refused"     // nothing listens on the peer's port
	CodeNoReceiver Code = "no_receiver" // nobody at the peer waits for files
)

// The routes of streams.
var (
	Dial         = StreamRoute[DialRequest, None]{"/v1/streams/dial"}
	DialUDP      = StreamRoute[DialRequest, None]{"/v1/streams/dial-udp"}
	Send         = StreamRoute[SendRequest, Partner]{"/v1/streams/send"}
	Receive      = StreamRoute[ReceiveRequest, Partner]{"/v1/streams/receive"}
	FindPeer     = Route[PingRequest, Member]{http.MethodPost, "/v1/streams/peer", Anyone, 10 * time.Second}
	CheckReceive = Route[ReceiveRequest, Place]{http.MethodPost, "/v1/streams/place", Anyone, 10 * time.Second}
)

// DialRequest names a port of a member.
type DialRequest struct {
	Peer string `json:"peer"`
	Port uint16 `json:"port"`
}

// SendRequest names who is to receive files.
type SendRequest struct {
	Peer string `json:"peer"`
	User string `json:"user,omitempty"` // empty for the first in line
}

// ReceiveRequest waits for one transfer.
type ReceiveRequest struct {
	From string `json:"from,omitempty"` // a member; empty for any
}

// A Partner is the other end of a transfer.
type Partner struct {
	Peer string `json:"peer"`
	ID   string `json:"id"`
	User string `json:"user,omitempty"` // the account that receives
}

// A Place is where the caller would stand in the line for files.
type Place struct {
	// Address is what a sender types to reach this very user.
	Address string `json:"address"`
	// Named means that the user gets only what is sent to Address.
	Named bool `json:"named,omitempty"`
	// Behind names a user who is already waiting.
	Behind string `json:"behind,omitempty"`
}
