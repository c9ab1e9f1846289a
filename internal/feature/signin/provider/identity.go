package provider

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/oauth2"
)

const (
	maxAddress = 254
	maxGroup   = 256
)

// An Identity is what a provider says of a person, who is an issuer and a subject.
type Identity struct {
	Issuer  string
	Subject string
	Email   string   // in lower case; empty unless verified, or Config.TrustAddresses
	Groups  []string // sorted

	RefreshToken string // a secret; empty if the provider gave none
	ClientID     string // to which RefreshToken was given
}

// describe reads a person from the claims of their ID token, which may be nil,
// and asks userinfo for what those lack.
func (p *Provider) describe(ctx context.Context, subject string, signed claims, t *oauth2.Token) (Identity, error) {
	groupsClaim := p.config.GroupsClaim
	id := Identity{
		Issuer: p.config.Issuer, Subject: subject, Email: p.address(signed),
		RefreshToken: t.RefreshToken, ClientID: p.config.ClientID,
	}
	source := signed // of the groups
	hasGroups := signed.find(groupsClaim) != nil
	if (id.Email == "" || !hasGroups) && p.remote.UserInfoEndpoint() != "" {
		info, err := p.userinfo(ctx, subject, t)
		if err != nil {
			return Identity{}, err
		}
		if id.Email == "" {
			id.Email = p.address(info)
		}
		if !hasGroups {
			source = info
		}
	}
	// Entra sends a pointer in place of more than 200 groups.
	if source.find(groupsClaim) == nil && signed.find("_claim_names."+groupsClaim) != nil {
		return Identity{}, fmt.Errorf("%w: this person has too many groups for a token; have it send only those assigned to the application", ErrMisconfigured)
	}
	id.Groups = slices.DeleteFunc(source.list(groupsClaim), func(g string) bool { return !printable(g, maxGroup) })
	slices.Sort(id.Groups)
	id.Groups = slices.Compact(id.Groups)
	return id, nil
}

func (p *Provider) userinfo(ctx context.Context, subject string, t *oauth2.Token) (claims, error) {
	var c claims
	info, err := p.remote.UserInfo(ctx, oauth2.StaticTokenSource(t))
	if err == nil {
		err = info.Claims(&c)
	}
	if err != nil {
		return nil, unavailable("asking for userinfo", err)
	}
	if info.Subject != subject {
		return nil, fmt.Errorf("%w: its userinfo describes another person", ErrMisconfigured)
	}
	return c, nil
}

// address returns the address in c if it counts.
func (p *Provider) address(c claims) string {
	address := lower(c.text("email"))
	verified := c.text("email_verified") == "true"
	if entra := c.text("xms_edov"); entra == "true" || entra == "1" {
		verified = true
	}
	// A private Google account can bear a company's address, and outlive the job.
	if p.config.Issuer == google && c.text("hd") == "" && !strings.HasSuffix(address, "@gmail.com") {
		verified = false
	}
	if !isAddress(address) || !verified && !p.config.TrustAddresses {
		return ""
	}
	return address
}

// lower folds ASCII alone, since Unicode would turn a Kelvin sign into a k.
func lower(s string) string {
	return strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r + 'a' - 'A'
		}
		return r
	}, s)
}

func isAddress(s string) bool {
	name, domain, _ := strings.Cut(s, "@")
	return printable(s, maxAddress) && name != "" && !strings.ContainsAny(name, " *,:") && isDomain(domain)
}

func isDomain(s string) bool {
	return printable(s, maxAddress) && !strings.ContainsAny(s, " *,:@/") && !slices.Contains(strings.Split(s, "."), "")
}
