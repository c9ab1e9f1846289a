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
	"tunneld/internal/invite"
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
daemon's HTTPS_PROXY if it has one. Strict networks need --listen-tcp :443.

With an invite, join its session. Spaces, quotes and line breaks in a pasted
invite do no harm. "-" reads it from stdin, which keeps it out of the shell's
history and the list of processes.

With neither, resume the session that this machine is in.

With --userspace, the daemon needs no root and makes no interface. An ordinary
user's daemon lives in that user's own folder, where later commands find it.
--socks gives apps a proxy into the session, and is remembered.`

func (a *app) upCommand() *cobra.Command {
	var (
		req     api.UpRequest
		host    bool
		options api.HostOptions
		proxy   api.Proxy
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
  sudo tunneld up - < invite.txt
  sudo tunneld up`,
		PreRunE: func(cmd *cobra.Command, args []string) error { return checkUp(cmd, args, host, options) },
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if host {
				req.Host, err = &options, checkLocators(options.Rendezvous)
			} else if len(args) > 0 {
				req.Invite, err = a.readInvite(cmd.Context(), args)
			}
			if err != nil {
				return err
			}
			if err := a.ensureDaemon(cmd.Context(), req); err != nil {
				return err
			}
			if cmd.Flags().Changed("socks") {
				if _, err := api.SetProxy.Call(cmd.Context(), a.client(), proxy); err != nil {
					return err
				}
			}
			return a.up(cmd.Context(), req)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&req.Name, "name", "", "this machine's `name` in the session (default its host name)")
	flags.BoolVar(&host, "host", false, "create a session and host it")
	flags.BoolVar(&options.Direct, "direct", false, "host with no rendezvous: invites carry this machine's own addresses")
	flags.StringArrayVar(&options.Rendezvous, "rendezvous", nil, "host through the outside server that has this `locator`; may be repeated")
	flags.StringSliceVar(&options.Advertise, "advertise", nil, "`host` name or address by which others reach this machine; may be repeated")
	flags.Var(parsed(&options.Range, "", parseRange), "range", "`CIDR` for members' IPv4 addresses (default a random /16 in 10.128.0.0/9)")
	a.userspaceFlags(cmd, &proxy.Address)
	relayFlags(cmd, &options.ListenTCP, &options.RelayLimit)
	inviteFlags(cmd, &req.FirstInvite, api.DefaultFirstInvite)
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
	for _, name := range []string{"direct", "rendezvous", "advertise", "listen-tcp", "relay-limit", "range", "uses", "ttl"} {
		if !host && cmd.Flags().Changed(name) {
			return fmt.Errorf("--%s needs --host", name)
		}
	}
	outside := len(options.Rendezvous) > 0
	switch {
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
		if text, err = a.readStdin(ctx); err != nil {
			return "", err
		}
	}
	inv, err := invite.Parse(text)
	if err != nil {
		return "", err
	}
	return inv.String(), nil
}

// readStdin gives way to Ctrl-C, which a read from a terminal would not.
func (a *app) readStdin(ctx context.Context) (string, error) {
	var data []byte
	done := make(chan error, 1)
	go func() {
		var err error
		data, err = io.ReadAll(io.LimitReader(a.stdin, maxPasted+1))
		done <- err
	}()
	select {
	case <-ctx.Done():
		return "", ctx.Err()
	case err := <-done:
		if err == nil && len(data) > maxPasted {
			err = fmt.Errorf("stdin has more than %d bytes, which is no invite", maxPasted)
		}
		return string(data), err
	}
}

func (a *app) up(ctx context.Context, req api.UpRequest) error {
	result, err := api.Up.Call(ctx, a.client(), req)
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
