package api

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"time"

	"tunneld/policy"
)

// The routes of the policy. A policy with errors is a result, not a failed call.
var (
	GetPolicy     = Route[None, Policy]{http.MethodGet, "/v1/policy", Anyone, 10 * time.Second}
	GetPastPolicy = Route[PastPolicyRequest, Policy]{http.MethodPost, "/v1/policy/past", Owner, 30 * time.Second}
	SetPolicy     = Route[PolicyRequest, PolicyReport]{http.MethodPost, "/v1/policy", Owner, 30 * time.Second}
	CheckPolicy   = Route[PolicyRequest, PolicyReport]{http.MethodPost, "/v1/policy/check", Owner, 30 * time.Second}
	ClearPolicy   = Route[None, Policy]{http.MethodPost, "/v1/policy/clear", Owner, 30 * time.Second}
	ExplainPolicy = Route[ExplainRequest, Explanation]{http.MethodPost, "/v1/policy/explain", Anyone, 10 * time.Second}
	WhoReaches    = Route[WhoRequest, Reachers]{http.MethodPost, "/v1/policy/who", Anyone, 10 * time.Second}
	DiffPolicy    = Route[PolicyRequest, PolicyDiff]{http.MethodPost, "/v1/policy/diff", Owner, 30 * time.Second}
)

// PolicyRequest carries the text of a policy.
type PolicyRequest struct {
	Source string `json:"source"`
	// AllowMissing lets it name machines that have yet to join.
	AllowMissing bool `json:"allow_missing,omitempty"`
	// Force raises the level, if the policy needs that, though some are too old for it.
	Force bool `json:"force,omitempty"`
	// Replaces, if set, is the Hash that the policy in force must have for this one to be set.
	Replaces string `json:"replaces,omitempty"`
}

// PolicyHash returns the SHA-256 of a policy's text, in hex.
func PolicyHash(source string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(source))) }

// maxSize allows for JSON, which may spend six bytes on one.
func (PolicyRequest) maxSize() int64 { return 6*policy.MaxSize + MaxRequest }

// PastPolicyRequest names a policy in the log, by one of its fields.
type PastPolicyRequest struct {
	Time time.Time `json:"time,omitzero"`  // the last that was set by then
	Hash string    `json:"hash,omitempty"` // the start of its SHA-256, in hex
}

// PolicyReport is the judgement on a policy, which is fit if it has no errors.
type PolicyReport struct {
	Rules    int             `json:"rules"`
	Tests    int             `json:"tests"`
	Errors   policy.Problems `json:"errors,omitempty"`
	Warnings policy.Problems `json:"warnings,omitempty"`
	// SyntaxOnly means that names were not looked up, nor tests run.
	SyntaxOnly bool `json:"syntax_only,omitempty"`
	// Unchanged means that this is the policy in force, so setting it does nothing.
	Unchanged bool `json:"unchanged,omitempty"`
	// NeedsLevel2 names something in it for which setting it raises the session's level.
	NeedsLevel2 string `json:"needs_level_2,omitempty"`
}

// PolicyDiff is what a policy would change. If it has errors other than failing tests, it has
// only its report.
type PolicyDiff struct {
	Report  PolicyReport    `json:"report"`
	Changes []policy.Change `json:"changes"`
	// Isolated says that the policy in force has isolate = true, and Isolates that this one has.
	Isolated bool `json:"isolated,omitempty"`
	Isolates bool `json:"isolates,omitempty"`
	// Routes are the offers that it would bring into force, or put out of it.
	Routes []RouteChange `json:"routes,omitempty"`
}

// A RouteChange is an offer that one policy approves, and another does not.
type RouteChange struct {
	Added bool        `json:"added"`
	Via   string      `json:"via"` // the router's name
	Route Destination `json:"route"`
}

// WhoRequest names a place, and perhaps a port.
type WhoRequest struct {
	To   string `json:"to"`             // a member's name, an address, or "internet"
	Port string `json:"port,omitempty"` // such as "tcp:22"
}

// Reachers are the members that may reach a place, once for each rule.
type Reachers struct {
	Grants []policy.Grant `json:"grants"`
}

// Policy is the policy in force.
type Policy struct {
	Set    bool   `json:"set"` // false if members may reach each other freely
	Source string `json:"source"`
	Hash   string `json:"hash,omitempty"` // of Source, even if that is empty
	// Rules are given only for the policy in force.
	Rules []policy.Outline `json:"rules,omitempty"`
	// Notes say where the text no longer means what it seems to.
	Notes policy.Problems `json:"notes,omitempty"`
}

// ExplainRequest describes a flow.
type ExplainRequest struct {
	From string `json:"from"` // a member's name or address
	To   string `json:"to"`   // the same, another address, or "internet"
	Port string `json:"port"` // such as "tcp:22"
}

// Explanation says whether a flow may be opened.
type Explanation struct {
	Allowed bool   `json:"allowed"`
	Rule    int    `json:"rule,omitempty"` // the first that allows it, counted from 1
	Line    int    `json:"line,omitempty"` // where that rule starts
	Reason  string `json:"reason"`
}
