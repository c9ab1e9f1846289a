package api

import (
	"net/http"
	"time"

	"tunneld/identity"
)

// The routes of sign-in.
var (
	GetSSO   = Route[None, SSO]{http.MethodGet, "/v1/sso", Owner, 10 * time.Second}
	SetSSO   = Route[SSORequest, SSO]{http.MethodPost, "/v1/sso", Owner, time.Minute}
	EndSSO   = Route[None, SSO]{http.MethodPost, "/v1/sso/off", Owner, 30 * time.Second}
	AddTrust = Route[TrustRequest, NewTrust]{http.MethodPost, "/v1/sso/trust", Owner, time.Minute}
	SignIn   = Route[SignInRequest, SignInResult]{http.MethodPost, "/v1/sign-in", Owner, time.Minute}
)

// RedirectAddr is where a provider sends the browser back to, unless that port is taken.
const RedirectAddr = "127.0.0.1:6110"

// CodeSignIn refuses an Up whose invite needs a person. [SignIn] takes that invite.
const CodeSignIn Code = "sign_in"

// TopicSignIn is the topic of findings on sign-in.
const TopicSignIn Topic = "signin"

// A Credential is what a joiner must show where an invite is not enough.
type Credential string

// The credentials.
const (
	CredentialSignIn Credential = "sign-in"
	CredentialToken  Credential = "token"
)

// DefaultSignInLasts is how long a sign-in lasts unless the session says otherwise.
const DefaultSignInLasts = 30 * 24 * time.Hour

// SSO says how people and workloads join.
type SSO struct {
	Provider *Provider `json:"provider"` // null while sign-in is off
	// Invite is what people join with. It is no secret, and is empty once revoked.
	Invite   string   `json:"invite,omitempty"`
	InviteID string   `json:"invite_id,omitempty"`
	Trusts   []Trust  `json:"trusts"`
	Notices  []string `json:"notices,omitempty"`
}

// A Provider is an OpenID provider, and whom of its people the session takes.
type Provider struct {
	Issuer         string        `json:"issuer"`
	ClientID       string        `json:"client_id"`
	Allow          []string      `json:"allow"`    // addresses, *@DOMAIN and sso:GROUP
	Lasts          time.Duration `json:"lasts_ns"` // DefaultSignInLasts if zero
	Scopes         []string      `json:"scopes,omitempty"`
	GroupsClaim    string        `json:"groups_claim,omitempty"`
	TrustAddresses bool          `json:"trust_addresses,omitempty"` // even those that it has not verified
}

// SSORequest replaces the session's provider.
type SSORequest struct {
	Provider
	// ClientSecret is null to keep the one that this client has, if any.
	ClientSecret *string `json:"client_secret,omitempty"`
	Force        bool    `json:"force,omitempty"` // as in LevelRequest
}

// TrustTerms say whose tokens admit a machine, and what it becomes.
type TrustTerms struct {
	Issuer   string            `json:"issuer"`
	Audience string            `json:"audience"`
	Claims   map[string]string `json:"claims"` // a token needs them all
	Tags     []string          `json:"tags"`
}

// TrustRequest lets workloads join.
type TrustRequest struct {
	TrustTerms
	Force bool `json:"force,omitempty"` // as in LevelRequest
}

// A Trust is an invite that admits only with a token.
type Trust struct {
	ID string `json:"invite_id"`
	TrustTerms
	State InviteState `json:"state"`
	Used  int         `json:"used"`
}

// A NewTrust has its invite, which is shown only here.
type NewTrust struct {
	Trust
	Invite string `json:"invite"`
	Reach  string `json:"reach"` // as in Invite
}

// A SignInRequest is one step of a sign-in. The first yields a prompt. Repeat it with the
// prompt's Admin and Attempt until no prompt comes back: each call waits a while.
type SignInRequest struct {
	// With an invite the machine joins, and without one it renews its sign-in.
	Invite string `json:"invite,omitempty"`
	Name   string `json:"name,omitempty"`
	// Redirect is an http URL on loopback at which the caller listens, if it does.
	Redirect string `json:"redirect,omitempty"`
	// NoBrowser asks for a code instead, if the provider has that flow.
	NoBrowser bool `json:"no_browser,omitempty"`

	Admin   identity.ID `json:"admin,omitzero"`
	Attempt string      `json:"attempt,omitempty"`
	// Code is the parameter of that name in a visit to Redirect whose state is Attempt.
	Code string `json:"code,omitempty"`
}

// A SignInResult has a prompt, or else the rest.
type SignInResult struct {
	Prompt  *SignInPrompt `json:"prompt,omitempty"`
	User    string        `json:"user,omitempty"`
	Groups  []string      `json:"groups,omitempty"`
	Expires time.Time     `json:"expires,omitzero"`
	Status  Status        `json:"status,omitzero"`
}

// A SignInPrompt is for a person. Only the first has more than Admin and Attempt for sure.
type SignInPrompt struct {
	Admin   identity.ID `json:"admin"`
	Attempt string      `json:"attempt"`
	Link    string      `json:"link,omitempty"`
	Code    string      `json:"code,omitempty"` // to confirm there; empty if the link leads on to Redirect
	Expires time.Time   `json:"expires,omitzero"`
}
