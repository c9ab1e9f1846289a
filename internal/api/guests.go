package api

import (
	"net/http"
	"net/netip"
	"time"
)

// AddGuest admits a stock WireGuard app.
var AddGuest = Route[GuestRequest, Guest]{http.MethodPost, "/v1/guests/add", Owner, time.Minute}

// GuestRequest describes a new guest. Its private key stays with the caller.
type GuestRequest struct {
	Name      string   `json:"name"`
	PublicKey []byte   `json:"public_key"`
	Via       string   `json:"via,omitempty"`      // the gateway's name, address or ID; this machine if empty
	Endpoint  string   `json:"endpoint,omitempty"` // the gateway's host or host:port, as the guest reaches it
	Tags      []string `json:"tags,omitempty"`
	User      string   `json:"user,omitempty"`  // its owner, which raises the session to level 2
	Force     bool     `json:"force,omitempty"` // even if that cuts off old nodes
}

// A Guest is a new guest, with the public part of its configuration.
type Guest struct {
	Listing
	GatewayKey []byte         `json:"gateway_key"`
	Endpoint   string         `json:"endpoint"`
	Networks   []netip.Prefix `json:"networks"`
	// NameServer and Domain are set if the gateway answers the guest's lookups.
	NameServer netip.Addr `json:"name_server,omitzero"`
	Domain     string     `json:"domain,omitempty"`
	// Notices say in whole sentences from where the guest can connect.
	Notices []string `json:"notices,omitempty"`
}
