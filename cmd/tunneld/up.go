package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"strings"

	"github.com/spf13/cobra"

	"tunneld/internal/api"
	"tunneld/internal/session/invite"
	"tunneld/rendezvous"
)

// maxPasted is the most bytes that "up -" reads.
const maxPasted = 64 << 10

const upHelp = `Bring the tunnel up, and return once its interface works. If no daemon is
running, one is started, with its log in the state folder.

With --host, create a session and print an invite to it. The session's
rendezvous, where members find each other, runs inside the daemon on UDP 6108
and 6109, so others must be able to reach this machine. If they cannot, run
"tunneld rendezvous" on one that they can reach and give its locator with
--rendezvous. On a session's host, --host again prints a fresh invite, and
with a new --advertise, --listen-tcp or --relay-limit it restarts the tunnel.
A new --rendezvous is added to the servers that the session has.

Members whose UDP is blocked reach the rendezvous on TCP 6108, through the
daemon's HTTPS_PROXY or ALL_PROXY if it has one. Strict networks need
--listen-tcp :443, or a web server that passes /v1/stream to --listen-tcp and
whose URL is given to --advertise.

With an invite, join its session. Spaces, quotes and line breaks in a pasted
invite do no harm. "-" reads it from stdin, which keeps it out of the shell's
history and the list of processes.

The invite of "tunneld sso set" prints a link on stderr, and waits for you to
sign in there. That of "tunneld sso trust" needs --token-file.

With no invite and no --host, resume the session that this machine is in.

With --userspace, the daemon needs no root and makes no interface. An ordinary
user's daemon lives in that user's own folder, where later commands find it.
--socks gives apps a proxy into the session, and is remembered with its password.`

func (a *app) upCommand() *cobra.Command {
	var (
		req     api.UpRequest
		host    bool
		options api.HostOptions
		proxy   api.Proxy

		tokenFile string
		noBrowser bool
	)
	cmd := &cobra.Command{
		Use:   "up [--host | INVITE | -]",
		Short: "Host, join or resume a session",
		Long:  upHelp,
		Example: `  sudo tunneld up --host
  sudo tunneld up --host --advertise vpn.example.com
  sudo tunneld up --host --rendezvous LOCATOR
  sudo tunneld up INVITE --name laptop
  tunneld up --userspace --socks 1080 INVITE
  sudo tunneld up INVITE --token-file /var/run/secrets/tokens/tunneld
  sudo tunneld up - < invite.txt
  sudo tunneld up`,
		PreRunE: func(cmd *cobra.Command, args []string) error { return checkUp(cmd, args, host, options) },
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if host {
				req.Host, err = &options, checkLocators(options.Rendezvous)
			} else if len(args) > 0 {
				req.Invite, err = a.readInvite(cmd.Context(), args)
			}
			if err == nil && cmd.Flags().Changed("token-file") {
				req.Token, err = a.readToken(cmd.Context(), tokenFile)
			}
			if err == nil && cmd.Flags().Changed("socks") {
				proxy.Password, err = a.socksPassword(cmd)
			}
			if err != nil {
				return err
			}
			if err := a.ensureDaemon(cmd.Context(), req); err != nil {
				return err
			}
			if cmd.Flags().Changed("socks") {
				if err := a.setProxy(cmd, proxy); err != nil {
					return err
				}
			}
			return a.up(cmd.Context(), req, noBrowser)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&req.Name, "name", "", "this machine's `name` in the session (default its host name)")
	flags.BoolVar(&host, "host", false, "create a session and host it")
	flags.BoolVar(&req.NoInvite, "no-invite", false, "host without opening an invite")
	flags.BoolVar(&options.Direct, "direct", false, "host with no rendezvous: invites carry this machine's own addresses")
	flags.StringArrayVar(&options.Rendezvous, "rendezvous", nil, "host through the outside server that has this `locator`; may be repeated")
	flags.StringSliceVar(&options.Advertise, "advertise", nil, "`host` name, address or https:// URL by which others reach this machine; may be repeated")
	flags.Var(parsed(&options.Range, "", parseRange), "range", "`CIDR` for members' IPv4 addresses (default a random /16 from 10.20 to 10.83)")
	flags.StringVar(&tokenFile, "token-file", "", "`file` with this job's or pod's token, for the invite of a trust; - for stdin")
	noBrowserFlag(cmd, &noBrowser)
	a.userspaceFlags(cmd, &proxy.Address)
	relayFlags(cmd, &options.ListenTCP, &options.RelayLimit)
	inviteFlags(cmd, &req.FirstInvite, api.DefaultFirstInvite)
	cmd.MarkFlagsMutuallyExclusive("no-invite", "uses")
	cmd.MarkFlagsMutuallyExclusive("no-invite", "ttl")
	return cmd
}

func parseRange(text string) (netip.Prefix, error) {
	prefix, err := netip.ParsePrefix(text)
	if err != nil || !prefix.Addr().Is4() {
		return prefix, errors.New("want an IPv4 range such as 10.201.0.0/16")
	}
	return prefix.Masked(), nil
}

// checkUp refuses flags and arguments that contradict each other.
func checkUp(cmd *cobra.Command, args []string, host bool, options api.HostOptions) error {
	if !host && cmd.Flags().Changed("relay-limit") {
		return errors.New("--relay-limit needs --host; to limit a member that relays, use `tunneld set --relay-limit`")
	}
	for _, name := range []string{"direct", "rendezvous", "advertise", "listen-tcp", "range", "uses", "ttl", "no-invite"} {
		if !host && cmd.Flags().Changed(name) {
			return fmt.Errorf("--%s needs --host", name)
		}
	}
	outside := len(options.Rendezvous) > 0
	switch token := cmd.Flags().Lookup("token-file"); {
	case token.Changed && len(args) == 0:
		return errors.New("--token-file needs an invite, the one that `tunneld sso trust` printed")
	case token.Value.String() == "-" && args[0] == "-":
		return errors.New("stdin can hold the invite or the token, but not both")
	case cmd.Flags().Changed(socksPasswordFlag) && !cmd.Flags().Changed("socks"):
		return errors.New("--socks-password-file needs --socks")
	case outside && options.Direct:
		return errors.New("--direct means no rendezvous, so it cannot go with --rendezvous")
	case outside && len(args) > 0:
		return errors.New("unexpected argument: give each locator its own --rendezvous, in quotes if it has spaces")
	case host && len(args) > 0:
		return errors.New("--host creates a session and an invite joins one: give one or the other")
	}
	return checkHosts(options.Advertise)
}

func checkLocators(locators []string) error {
	for _, text := range locators {
		if _, err := rendezvous.ParseLocator(text); err != nil {
			return err
		}
	}
	return nil
}

// readInvite returns a valid invite. The shell has split one that was pasted
// with spaces and without quotes.
func (a *app) readInvite(ctx context.Context, args []string) (text string, err error) {
	if text = strings.Join(args, " "); text == "-" {
		if text, err = readPasted(ctx, a.stdin); errors.Is(err, errTooLarge) {
			return "", fmt.Errorf("stdin has more than %d bytes, which is no invite", maxPasted)
		} else if err != nil {
			return "", err
		}
	}
	inv, err := invite.Parse(text)
	if err != nil {
		return "", err
	}
	return inv.String(), nil
}

func (a *app) readToken(ctx context.Context, path string) (string, error) {
	token, err := a.readCredential(ctx, path, "token")
	if err == nil && token == "" {
		err = errors.New("the token's file is empty; check the step that fetches the token")
	}
	return token, err
}

// readPasted gives way to Ctrl-C, which a read from a terminal would not.
func readPasted(ctx context.Context, r io.Reader) (string, error) {
	var data []byte
	done := make(chan error, 1)
	go func() {
		var err error
		data, err = readUpTo(asText(r), maxPasted)
		done <- err
	}()
	select {
	case <-ctx.Done():
		return "", ctx.Err()
	case err := <-done:
		return string(data), err
	}
}

func (a *app) up(ctx context.Context, req api.UpRequest, noBrowser bool) error {
	result, err := api.Up.Call(ctx, a.client(), req)
	if api.CodeOf(err) == api.CodeSignIn {
		var signedIn api.SignInResult
		if signedIn, err = a.signIn(ctx, api.SignInRequest{Invite: req.Invite, Name: req.Name, NoBrowser: noBrowser}); err == nil {
			result.Status = signedIn.Status
			a.progress("%s", describeSignIn(signedIn))
		}
	}
	if err != nil {
		return err
	}
	return report(a, result, printUp)
}

func printUp(p *printer, result api.UpResult) {
	self := result.Self
	where := "on " + result.Interface
	if result.Userspace {
		where = "in userspace mode"
	}
	p.line("%s is up %s as %s and %s.", self.Name, where, self.IPv4, self.IPv6)
	p.line("Session: %s", result.Session)
	p.paragraph(modeLines(result.Status)...)
	if result.Invite != nil {
		p.paragraph("To add a machine, run this on it:")
		p.paragraph("  sudo tunneld up " + result.Text)
		p.paragraph(inviteTerms(*result.Invite)...)
	}
	p.paragraph(result.Notices...)
}
