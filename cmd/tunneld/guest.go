package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"tunneld/internal/api"
	"tunneld/internal/feature/guests/guest"
)

// A guestReport is a new guest, and the only copy of its private key.
type guestReport struct {
	api.Guest
	Config string `json:"config"`
}

func (a *app) guestCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "guest",
		Short: "Bring in phones and routers that have a stock WireGuard app",
		Long: `A guest runs a stock WireGuard app, and joins through one member, its gateway.
"tunneld members" lists, renames, tags and removes guests like other members.`,
		Example: "  sudo tunneld guest add phone --qr",
		Args:    noCommand,
		RunE:    func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(a.guestAddCommand())
	return cmd
}

func (a *app) guestAddCommand() *cobra.Command {
	var (
		req    api.GuestRequest
		withQR bool
	)
	cmd := &cobra.Command{
		Use:   "add NAME",
		Short: "Add a guest, and print its WireGuard configuration",
		Long: `Add a guest, with its own addresses, name and rights under the policy. Only a full
admin can. The guest must be able to reach its gateway, which sees its traffic.

A file in wg-quick's format goes to stdout, and all else to stderr. It holds the
guest's private key, which is stored nowhere and cannot be shown again.`,
		Example: `  sudo tunneld guest add phone --qr
  (umask 077; sudo tunneld guest add router --tag iot > router.conf)
  sudo tunneld guest add tablet --via nas --endpoint home.example.org:51820`,
		Args: takes("NAME"),
		RunE: func(cmd *cobra.Command, args []string) error {
			key := guest.NewKey()
			public := key.Public()
			req.Name, req.PublicKey = args[0], public[:]
			added, err := api.AddGuest.Call(cmd.Context(), a.client(), req)
			if err != nil {
				return err
			}
			if err := a.showGuest(added, key, withQR); err != nil {
				return fmt.Errorf("%w; the key is lost, so run `sudo tunneld members remove %s` and add it again", err, added.Name)
			}
			a.warnOfTests(added.FailingTests)
			return nil
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&withQR, "qr", false, "also draw the configuration as a QR code, on stderr")
	flags.StringVar(&req.Via, "via", "", "`member` to be the gateway (default this machine)")
	flags.StringVar(&req.Endpoint, "endpoint", "", "`host[:port]` at which the guest reaches the gateway (default its public address)")
	flags.StringSliceVar(&req.Tags, "tag", nil, "`tag` for the guest; may be repeated")
	flags.Var(parsed(&req.User, "", parseOwner), "user", "`email` of the person who owns the guest; moves the session to level 2")
	forceLevelFlag(cmd, &req.Force)
	return cmd
}

func (a *app) showGuest(added api.Guest, key guest.PrivateKey, withQR bool) error {
	if len(added.GatewayKey) != len(guest.PublicKey{}) {
		return errors.New("the daemon named no key for the gateway")
	}
	config := guest.Profile{
		Key: key, IPv4: added.IPv4, IPv6: added.IPv6,
		Gateway: guest.PublicKey(added.GatewayKey), Endpoint: harmless(added.Endpoint), Networks: added.Networks,
		NameServer: added.NameServer, Domain: harmless(added.Domain),
	}.Text()
	err := report(a, guestReport{added, config + "\n"}, func(p *printer, _ guestReport) {
		p.write(config)
		a.stderr.paragraph(append([]string{
			fmt.Sprintf("Added %s (%s) as a guest of %s, which sees its traffic.", added.Name, added.IPv4, added.Gateway),
			"The configuration holds its private key. Keep it secret; it cannot be shown again.",
		}, added.Notices...)...)
	})
	if err != nil || !withQR {
		return err
	}
	return a.stderr.qr(config + "\n")
}
