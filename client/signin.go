package client

import (
	"context"

	"tunneld/internal/api"
)

// What the calls about sign-in take and return. `go doc tunneld/internal/api NAME` describes the fields.
type (
	// A Credential is what a joiner must show where an invite is not enough.
	Credential = api.Credential
	// A NewTrust has its invite, which is shown only here.
	NewTrust = api.NewTrust
	// A Provider is an OpenID provider, and whom of its people the session takes.
	Provider = api.Provider
	// A SignInPrompt is for a person.
	SignInPrompt = api.SignInPrompt
	// A SignInRequest is one step of a sign-in.
	SignInRequest = api.SignInRequest
	// A SignInResult has a prompt, or else who has signed in.
	SignInResult = api.SignInResult
	// SSO says how people and workloads join.
	SSO = api.SSO
	// SSORequest replaces the session's provider.
	SSORequest = api.SSORequest
	// A Trust is an invite that admits only with a token.
	Trust = api.Trust
	// TrustRequest lets workloads join.
	TrustRequest = api.TrustRequest
	// TrustTerms say whose tokens admit a machine, and what it becomes.
	TrustTerms = api.TrustTerms
)

// The credentials.
const (
	CredentialSignIn = api.CredentialSignIn
	CredentialToken  = api.CredentialToken
)

// CodeSignIn refuses an Up whose invite needs a person. [Client.SignIn] takes that invite.
const CodeSignIn = api.CodeSignIn

// TopicSignIn is the topic of findings on sign-in.
const TopicSignIn = api.TopicSignIn

// SSO returns the session's provider and trusts.
func (c Client) SSO(ctx context.Context) (SSO, error) { return call(ctx, c, api.GetSSO, api.None{}) }

// SetSSO checks a provider and lets its people sign in. It raises the session to level 2.
func (c Client) SetSSO(ctx context.Context, req SSORequest) (SSO, error) {
	return call(ctx, c, api.SetSSO, req)
}

// EndSSO turns sign-in off. Sign-ins run to their end, and trusts stay.
func (c Client) EndSSO(ctx context.Context) (SSO, error) { return call(ctx, c, api.EndSSO, api.None{}) }

// AddTrust lets workloads join by their tokens. It raises the session to level 2.
func (c Client) AddTrust(ctx context.Context, req TrustRequest) (NewTrust, error) {
	return call(ctx, c, api.AddTrust, req)
}

// SignIn takes one step of joining by a sign-in, or of renewing one.
func (c Client) SignIn(ctx context.Context, req SignInRequest) (SignInResult, error) {
	return call(ctx, c, api.SignIn, req)
}
