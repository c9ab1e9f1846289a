package api

import (
	"net/http"
	"time"

	"tunneld/policy"
)

// The routes of the policy. A policy with errors is a result, not a failed call.
var (
	GetPolicy     = Route[None, Policy]{http.MethodGet, "/v1/policy", Anyone, 10 * time.Second}
	SetPolicy     = Route[PolicyRequest, PolicyReport]{http.MethodPost, "/v1/policy", Owner, 30 * time.Second}
	CheckPolicy   = Route[PolicyRequest, PolicyReport]{http.MethodPost, "/v1/policy/check", Owner, 30 * time.Second}
	ClearPolicy   = Route[None, Policy]{http.MethodPost, "/v1/policy/clear", Owner, 30 * time.Second}
	ExplainPolicy = Route[ExplainRequest, Explanation]{http.MethodPost, "/v1/policy/explain", Anyone, 10 * time.Second}
)

// PolicyRequest carries the text of a policy.
type PolicyRequest struct {
	Source string `json:"source"`
}

// maxSize allows for JSON, which may spend six bytes on one.
func (PolicyRequest) maxSize() int64 { return 6*policy.MaxSize + MaxRequest }

// PolicyReport is the judgement on a policy, which is fit if it has no errors.
type PolicyReport struct {
	Rules    int             `json:"rules"`
	Tests    int             `json:"tests"`
	Errors   policy.Problems `json:"errors,omitempty"`
	Warnings policy.Problems `json:"warnings,omitempty"`
	// SyntaxOnly means that names were not looked up, nor tests run.
	SyntaxOnly bool `json:"syntax_only,omitempty"`
}

// Policy is the policy in force.
type Policy struct {
	Set    bool   `json:"set"` // false if members may reach each other freely
	Source string `json:"source"`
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
