package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"tunneld/internal/api"
	"tunneld/internal/feature/signin/provider"
)

func (a *app) ssoCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "sso",
		Short: "Let people sign in, and jobs join by their tokens",
		Long:  "Show the session's OpenID provider, the invite with which people sign in, and the trusts.",
		Example: `  sudo tunneld sso
  sudo tunneld sso set --issuer https://id.example.com --client-id tunneld --allow '*@example.com'`,
		Args: noCommand,
		RunE: func(cmd *cobra.Command, _ []string) error { return ask(a, cmd, api.GetSSO, api.None{}, printSSO) },
	}
	cmd.AddCommand(a.ssoSetCommand(), a.ssoOffCommand(), a.ssoTrustCommand())
	return cmd
}

func printSSO(p *printer, sso api.SSO) {
	if sso.Provider == nil {
		p.line("Sign-in is off.")
	} else {
		for _, line := range describeProvider(*sso.Provider) {
			p.line("%s", line)
		}
	}
	if sso.Invite != "" {
		p.paragraph("To join, run:")
		p.paragraph("  sudo tunneld up " + sso.Invite)
	}
	var rows [][]cell
	for _, t := range sso.Trusts {
		var claims []string
		for _, name := range slices.Sorted(maps.Keys(t.Claims)) {
			claims = append(claims, name+"="+t.Claims[name])
		}
		rows = append(rows, plainCells(t.ID, string(t.State), strconv.Itoa(t.Used), t.Issuer, t.Audience, strings.Join(claims, " "), strings.Join(t.Tags, ",")))
	}
	if len(rows) > 0 {
		p.paragraph("Trusts, each of which `tunneld invite revoke ID` ends:")
		p.table([]string{"ID", "STATE", "USED", "ISSUER", "AUDIENCE", "CLAIMS", "TAGS"}, rows)
	}
	p.paragraph(sso.Notices...)
}

func describeProvider(sso api.Provider) []string {
	lines := []string{
		fmt.Sprintf("People sign in at %s, as the client %s.", sso.Issuer, sso.ClientID),
		fmt.Sprintf("Allowed: %s. A sign-in lasts %s.", strings.Join(sso.Allow, ", "), roughly(sso.Lasts)),
	}
	if len(sso.Scopes) > 0 {
		lines = append(lines, fmt.Sprintf("Scopes: %s.", strings.Join(sso.Scopes, ", ")))
	}
	if sso.GroupsClaim != "" {
		lines = append(lines, fmt.Sprintf("Groups are in the claim %s.", sso.GroupsClaim))
	}
	if sso.TrustAddresses {
		lines = append(lines, "An address counts even if the provider has not verified it.")
	}
	return lines
}

func (a *app) ssoSetCommand() *cobra.Command {
	var (
		req        api.SSORequest
		secretFile string
	)
	cmd := &cobra.Command{
		Use:   "set",
		Short: "Connect an OpenID provider",
		Long: `Let people join by signing in. Register a client with the provider first, with
the redirect ` + usualRedirect + ` and, for machines with no browser, the
device flow. This moves the session to level 2: see "tunneld level".

The invite goes to stdout. It is no secret, and admits nobody by itself.

Run it again to replace the settings. The invite and the client's secret stay,
and those who are no longer allowed lose their access at once.`,
		Example: `  sudo tunneld sso set --issuer https://id.example.com --client-id tunneld --allow '*@example.com'
  sudo tunneld sso set --issuer https://id.example.com --client-id tunneld --client-secret-file secret.txt --allow sso:staff --lasts 7d`,
		Args: takes(),
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if err := needFlags(cmd, "issuer", "client-id", "allow"); err != nil {
				return err
			}
			for i := range req.Allow {
				req.Allow[i] = strings.TrimSpace(req.Allow[i])
				if err := provider.CheckPattern(req.Allow[i]); err != nil {
					return fmt.Errorf("--allow: %w", err)
				}
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("client-secret-file") {
				secret, err := a.readCredential(cmd.Context(), secretFile, "client secret")
				if err != nil {
					return err
				}
				req.ClientSecret = &secret
			}
			return ask(a, cmd, api.SetSSO, req, func(p *printer, sso api.SSO) {
				p.line("%s", sso.Invite)
				a.stderr.paragraph(append(describeProvider(*sso.Provider), "They join with `sudo tunneld up INVITE`. The invite is no secret.")...)
				a.stderr.paragraph(sso.Notices...)
			})
		},
	}
	flags := cmd.Flags()
	issuerFlag(cmd, &req.Issuer)
	flags.Var(parsed(&req.ClientID, "", parseNonEmpty), "client-id", "`ID` of the client that is registered there")
	flags.StringVar(&secretFile, "client-secret-file", "", "`file` with the client's secret, if it has one; - for stdin")
	flags.StringSliceVar(&req.Allow, "allow", nil, "`pattern` of who may sign in: an address, *@DOMAIN or sso:GROUP; may be repeated")
	flags.Var(parsed(&req.Lasts, fmt.Sprintf("%dd", api.DefaultSignInLasts/day), parseDuration), "lasts", "`time` after which a person must sign in again")
	flags.StringSliceVar(&req.Scopes, "scope", nil, "`scope` to ask for; may be repeated (default email, profile, and groups and offline_access if offered)")
	flags.StringVar(&req.GroupsClaim, "groups-claim", "", "`claim` that lists a person's groups (default groups)")
	flags.BoolVar(&req.TrustAddresses, "trust-addresses", false, "count addresses that the provider does not say it has verified")
	forceLevelFlag(cmd, &req.Force)
	return cmd
}

func (a *app) ssoOffCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "off",
		Short: "Stop people from signing in",
		Long: `Revoke the sign-in invite, and have the admins forget the provider's secrets. Those
who have signed in stay until their sign-ins end. Trusts stay too.`,
		Example: "  sudo tunneld sso off",
		Args:    takes(),
		RunE:    func(cmd *cobra.Command, _ []string) error { return ask(a, cmd, api.EndSSO, api.None{}, printSSO) },
	}
}

func (a *app) ssoTrustCommand() *cobra.Command {
	var (
		req    api.TrustRequest
		claims []string
	)
	cmd := &cobra.Command{
		Use:   "trust",
		Short: "Let CI jobs or pods join by their platform's token",
		Long: `Make an invite for "tunneld up INVITE --token-file FILE". It admits a machine only
with a token of this issuer and audience that has every --claim, and each token
once. The machine is ephemeral, and gets the tags. This moves the session to level 2.

The invite goes to stdout. It is no secret, but cannot be shown again.`,
		Example: "  sudo tunneld sso trust --issuer https://token.actions.githubusercontent.com --audience tunneld --claim repository=acme/app --tag ci",
		Args:    takes(),
		PreRunE: func(cmd *cobra.Command, _ []string) (err error) {
			if req.Claims, err = parseClaims(claims); err != nil {
				return err
			}
			return needFlags(cmd, "issuer", "audience")
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			return ask(a, cmd, api.AddTrust, req, func(p *printer, t api.NewTrust) {
				p.line("%s", t.Invite)
				a.stderr.paragraph(slices.DeleteFunc([]string{
					fmt.Sprintf("Jobs join with `tunneld up INVITE --token-file FILE`, until `tunneld invite revoke %s`.", t.ID), t.Reach,
				}, func(line string) bool { return line == "" })...)
			})
		},
	}
	issuerFlag(cmd, &req.Issuer)
	cmd.Flags().Var(parsed(&req.Audience, "", parseNonEmpty), "audience", "`name` for which a token must be made")
	cmd.Flags().StringArrayVar(&claims, "claim", nil, "`NAME=VALUE` that a token must have, exactly; may be repeated")
	cmd.Flags().StringSliceVar(&req.Tags, "tag", nil, "`tag` for the machines that join; may be repeated")
	forceLevelFlag(cmd, &req.Force)
	return cmd
}

func parseClaims(texts []string) (map[string]string, error) {
	claims := make(map[string]string)
	for _, text := range texts {
		name, value, _ := strings.Cut(text, "=")
		if name, value = strings.TrimSpace(name), strings.TrimSpace(value); name == "" || value == "" {
			return nil, fmt.Errorf("--claim takes NAME=VALUE, such as repository=acme/app, not %.80q", text)
		}
		if other, twice := claims[name]; twice && other != value {
			return nil, fmt.Errorf("the claim %.80q has two values, and a token needs every claim; make a trust for each", name)
		}
		claims[name] = value
	}
	return claims, nil
}

func issuerFlag(cmd *cobra.Command, issuer *string) {
	parse := func(text string) (string, error) { return text, provider.CheckIssuer(text) }
	cmd.Flags().Var(parsed(issuer, "", parse), "issuer", "https `URL` of the OpenID issuer")
}

func parseNonEmpty(text string) (string, error) {
	if text == "" {
		return "", errors.New("it is empty")
	}
	return text, nil
}

func needFlags(cmd *cobra.Command, names ...string) error {
	for _, name := range names {
		if !cmd.Flags().Changed(name) {
			return fmt.Errorf("--%s is missing", name)
		}
	}
	return nil
}

// readCredential reads a file, or stdin for "-", that holds one token or secret.
func (a *app) readCredential(ctx context.Context, path, what string) (text string, err error) {
	source := a.stdin
	if path != "-" {
		f, err := os.Open(path)
		if err != nil {
			return "", fmt.Errorf("cannot read the %s: %w", what, err)
		}
		defer f.Close()
		source = f
	}
	text, err = readPasted(ctx, source)
	if errors.Is(err, errTooLarge) {
		return "", fmt.Errorf("the %s's file has more than %d KiB; it should hold the %[1]s alone", what, maxPasted>>10)
	} else if err != nil {
		return "", fmt.Errorf("cannot read the %s: %w", what, err)
	}
	if text = strings.TrimSpace(text); strings.ContainsAny(text, "\r\n") {
		return "", fmt.Errorf("the %s's file has several lines; it should hold the %[1]s alone", what)
	}
	return text, nil
}
