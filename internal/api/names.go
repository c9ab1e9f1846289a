package api

import (
	"net/http"
	"net/netip"
	"time"
)

// The routes about the session's own names.
var (
	GetDNS        = Route[None, DNS]{http.MethodGet, "/v1/dns", Anyone, 10 * time.Second}
	AddDNSRecord  = Route[DNSRequest, DNS]{http.MethodPost, "/v1/dns/add", Owner, 30 * time.Second}
	AddDNSForward = Route[DNSRequest, DNS]{http.MethodPost, "/v1/dns/forward", Owner, 30 * time.Second}
	RemoveDNS     = Route[DNSRequest, DNS]{http.MethodPost, "/v1/dns/remove", Owner, 30 * time.Second}
	SetDNSDomain  = Route[DNSRequest, DNS]{http.MethodPost, "/v1/dns/domain", Owner, 30 * time.Second}
)

// TopicNames is the topic of findings on members' names and other lookups.
const TopicNames Topic = "names"

// DNS is a session's domain, records and forwards, each by name.
type DNS struct {
	Domain   string       `json:"domain"`
	Records  []DNSRecord  `json:"records"`
	Forwards []DNSForward `json:"forwards"`
	// NameServer is where containers, guests and sites ask the member that they are behind.
	NameServer netip.Addr `json:"name_server"`
}

// A DNSRecord is a name under the session's domain.
type DNSRecord struct {
	Name string `json:"name"` // without the domain
	// Targets are addresses, tag:NAME, and names of members and records; or one name in
	// another domain, with a final dot.
	Targets []string `json:"targets"`
	Problem string   `json:"problem,omitempty"`
}

// A DNSForward sends the names under a domain to servers, through the tunnel.
type DNSForward struct {
	Domain  string   `json:"domain"`
	Servers []string `json:"servers"`           // addresses or members' names, each with a port unless that is 53
	Problem string   `json:"problem,omitempty"` // on this machine
}

// DNSRequest names a record, a domain, or a network for its reverse zones.
type DNSRequest struct {
	Name    string   `json:"name"`
	Targets []string `json:"targets,omitempty"` // of a record, or a forward's servers
	Force   bool     `json:"force,omitempty"`   // raise the level even if that cuts off old nodes
}
