package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"tunneld/internal/api"
	"tunneld/internal/feature/signin"
	"tunneld/internal/node"
	"tunneld/internal/session/authority"
	"tunneld/internal/session/join"
	"tunneld/internal/session/roster"
)

func (d *daemon) handleSignIn(l *api.Listener) {
	api.GetSSO.Handle(l, d.describeSSO)
	api.SetSSO.Handle(l, change(d, withNode(d, setSSO)))
	api.EndSSO.Handle(l, change(d, withNode(d, endSSO)))
	api.AddTrust.Handle(l, change(d, withNode(d, addTrust)))
	api.SignIn.Handle(l, d.signIn)
}

func (d *daemon) describeSSO(context.Context, api.None) (api.SSO, error) {
	_, r, err := d.membership()
	if err != nil {
		return api.SSO{}, err
	}
	sso := signin.Describe(r)
	if n := d.current().node; n != nil {
		sso.Notices = append(sso.Notices, n.SignIn.Notices()...)
	}
	return sso, nil
}

func setSSO(ctx context.Context, n *node.Node, req api.SSORequest) (api.SSO, error) {
	if len(req.Allow) == 0 {
		return api.SSO{}, api.Errorf(api.CodeInvalid, "a provider needs someone to allow")
	}
	if req.Lasts != 0 && (req.Lasts < time.Second || req.Lasts > roster.MaxLasts) {
		return api.SSO{}, api.Errorf(api.CodeInvalid, "a sign-in can last from a second to a hundred years")
	}
	before := n.Roster.Current()
	if err := authority.MustBeFullAdmin(before, n.Roster.Self(), "sso set"); err != nil {
		return api.SSO{}, err
	}
	sso := roster.SSO{
		Issuer: req.Issuer, ClientID: req.ClientID, Allow: req.Allow, Lasts: cmp.Or(req.Lasts, api.DefaultSignInLasts),
		Scopes: req.Scopes, GroupsClaim: req.GroupsClaim, TrustAddresses: req.TrustAddresses,
	}
	var reach string
	err := n.SignIn.Configure(ctx, sso, req.ClientSecret, func() (err error) {
		reach, err = asCaller(ctx, n).SetSSO(ctx, sso, req.Force)
		return err
	})
	if err == nil {
		err = n.SignIn.EndUnallowed()
	}
	if err != nil {
		return api.SSO{}, err
	}
	result := signin.Describe(n.Roster.Current())
	if was, on := before.SSO(); on && was.Issuer != sso.Issuer {
		result.Notices = append(result.Notices, "Sign-ins at "+was.Issuer+" can no longer be checked or renewed. Their machines must leave and join again.")
	} else if on && was.ClientID != sso.ClientID {
		result.Notices = append(result.Notices, "Sign-ins by the former client cannot be checked until they are renewed with `tunneld login`.")
	}
	if reach != "" {
		result.Notices = append(result.Notices, reach)
	}
	return result, nil
}

func endSSO(ctx context.Context, n *node.Node, _ api.None) (api.SSO, error) {
	_, wasOn := n.Roster.Current().SSO()
	if err := asCaller(ctx, n).EndSSO(); err != nil {
		return api.SSO{}, err
	}
	result := signin.Describe(n.Roster.Current())
	if wasOn {
		result.Notices = append(result.Notices, "Those who have signed in stay until their sign-ins end, with no checks and no renewal. `tunneld users remove` cuts one off now.")
	}
	return result, nil
}

// narrows reports whether claims ask more of a token than every trust does.
func narrows(claims map[string]string) bool {
	for name := range claims {
		if name != "iss" && name != "aud" {
			return true
		}
	}
	return false
}

func addTrust(ctx context.Context, n *node.Node, req api.TrustRequest) (api.NewTrust, error) {
	if !narrows(req.Claims) {
		return api.NewTrust{}, api.Errorf(api.CodeInvalid, "a trust with no claim beyond the issuer and audience would admit every job that the issuer serves, other people's too; "+
			"narrow it with --claim, such as --claim repository=acme/app")
	}
	if err := authority.MustBeFullAdmin(n.Roster.Current(), n.Roster.Self(), "sso trust"); err != nil {
		return api.NewTrust{}, err
	}
	if err := n.SignIn.CheckIssuer(ctx, req.Issuer); err != nil {
		return api.NewTrust{}, fmt.Errorf("nothing was changed, because %w", err)
	}
	issued, err := asCaller(ctx, n).Trust(ctx, roster.Trust{Issuer: req.Issuer, Audience: req.Audience, Claims: req.Claims}, req.Tags, req.Force)
	if err != nil {
		return api.NewTrust{}, err
	}
	return api.NewTrust{Trust: signin.DescribeTrust(issued.Invite), Invite: issued.Secret.String(), Reach: issued.Reach}, nil
}

func (d *daemon) signIn(ctx context.Context, req api.SignInRequest) (result api.SignInResult, err error) {
	step := join.SignIn{Redirect: req.Redirect, NoBrowser: req.NoBrowser, Admin: req.Admin, Attempt: req.Attempt, Code: req.Code}
	if req.Invite != "" {
		result.Status, err = change(d, func(ctx context.Context, req api.UpRequest) (api.Status, error) {
			up, err := d.upWith(ctx, req, &step)
			return up.Status, err
		})(ctx, api.UpRequest{Invite: req.Invite, Name: req.Name})
	} else {
		result.Status, err = withNode(d, d.login)(ctx, step)
		api.NoteChange(ctx, err == nil)
	}
	if p, ok := errors.AsType[*join.Prompt](err); ok {
		return api.SignInResult{Prompt: new(api.SignInPrompt(*p))}, nil
	}
	if err != nil {
		return result, err
	}
	key, r, err := d.membership()
	if err != nil {
		return result, err
	}
	me, _ := r.Member(key.ID())
	result.User, result.Groups, result.Expires = me.Person.User, me.Person.Groups, me.Person.Expires
	return result, nil
}

func (d *daemon) login(ctx context.Context, n *node.Node, step join.SignIn) (api.Status, error) {
	if err := n.SignIn.Login(ctx, step); err != nil {
		return api.Status{}, err
	}
	return d.status(ctx, api.None{})
}
