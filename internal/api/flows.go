package api

import (
	"net/http"
	"net/netip"
	"time"
)

// ListFlows reads the flow log.
var ListFlows = Route[FlowsRequest, Flows]{http.MethodPost, "/v1/flows", Owner, time.Minute}

// TopicFlows is the topic of findings on the flow log.
const TopicFlows Topic = "flows"

// How many flows one call returns: unless it says, and at most.
const (
	DefaultFlows = 1000
	MaxFlows     = 100_000
)

// A FlowVerdict says whether a flow was let through.
type FlowVerdict string

// The verdicts.
const (
	FlowAllowed FlowVerdict = "allowed"
	FlowDenied  FlowVerdict = "denied"
)

// FlowsRequest selects the flows that match all the fields that are set.
type FlowsRequest struct {
	Member  string      `json:"member,omitempty"` // the name or address of either end
	User    string      `json:"user,omitempty"`   // of either end
	Port    string      `json:"port,omitempty"`   // as in a Flow, or a number alone
	Verdict FlowVerdict `json:"verdict,omitempty"`
	Since   time.Time   `json:"since,omitzero"`  // it began or ended then, or later
	After   uint64      `json:"after,omitempty"` // it began or ended after the answer with this Cursor
	Limit   int         `json:"limit,omitempty"`
}

// Flows is a part of the flow log.
type Flows struct {
	Flows     []Flow `json:"flows"`             // in the order in which they began
	More      bool   `json:"more,omitempty"`    // the limit left out earlier ones
	Skipped   uint64 `json:"skipped,omitempty"` // records that are missing from this part
	Cursor    uint64 `json:"cursor"`
	Recording bool   `json:"recording"` // the flow log is on
}

// A Flow is a connection, a send, or an attempt at one. From opened it.
type Flow struct {
	ID   uint64    `json:"id"`
	Time time.Time `json:"time"`
	// From and To are members' names at that time, or else addresses.
	From        string     `json:"from"`
	FromUser    string     `json:"from_user,omitempty"`
	FromAddress netip.Addr `json:"from_address"`
	FromPort    uint16     `json:"from_port,omitempty"`
	To          string     `json:"to"`
	ToUser      string     `json:"to_user,omitempty"`
	ToAddress   netip.Addr `json:"to_address"`
	// Port is such as "tcp:80", "icmp" or "files", or "ip:47" for another protocol.
	Port    string      `json:"port"`
	Verdict FlowVerdict `json:"verdict"`
	// Rule counts the policy's rules from 1, and Line is where it starts.
	Rule int `json:"rule,omitempty"`
	Line int `json:"line,omitempty"`
	// Sent and Received are From's bytes, and are known once the flow has Ended.
	Ended    time.Time `json:"ended,omitzero"`
	Sent     uint64    `json:"bytes_sent"`
	Received uint64    `json:"bytes_received"`
}
