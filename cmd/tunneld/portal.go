package main

import (
	"cmp"
	"errors"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/crypto/acme"

	"tunneld/internal/api"
)

func (a *app) portalCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "portal",
		Short: "Let people add their own phones and laptops on a web page",
		Long: `Show this machine's self-service page. People sign in there, get a QR code or a file
for the stock WireGuard app, and list, renew and remove their own devices.`,
		Example: "  sudo tunneld portal\n  sudo tunneld portal on https://vpn.example.com --acme",
		Args:    noCommand,
		RunE:    func(cmd *cobra.Command, _ []string) error { return ask(a, cmd, api.GetPortal, api.None{}, printPortal) },
	}
	cmd.AddCommand(a.portalOnCommand(), &cobra.Command{
		Use:     "off",
		Short:   "Stop serving the self-service page",
		Long:    "Stop serving the page. Devices keep their access until their sign-ins end.",
		Example: "  sudo tunneld portal off",
		Args:    takes(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return ask(a, cmd, api.ClosePortal, api.None{}, printPortal)
		},
	})
	return cmd
}

func (a *app) portalOnCommand() *cobra.Command {
	var (
		req      api.PortalSettings
		withACME bool
	)
	cmd := &cobra.Command{
		Use:   "on URL",
		Short: "Serve the self-service page",
		Long: `Serve the page at URL, now and after each restart. It needs "tunneld sso set", and this
machine must be an admin; one with --only admit will do. It becomes the gateway of
the devices, and sees their traffic.

Register URL/callback as a redirect at the provider. Running the command again
replaces all its settings.`,
		Example: `  sudo tunneld portal on https://vpn.example.com --acme
  sudo tunneld portal on https://vpn.example.com --cert fullchain.pem --key privkey.pem
  sudo tunneld portal on https://vpn.example.com --proxy --listen 127.0.0.1:8080`,
		Args: takes("URL"),
		PreRunE: func(_ *cobra.Command, args []string) (err error) {
			if req.URL = args[0]; withACME {
				req.ACME = cmp.Or(req.ACME, acme.LetsEncryptURL)
			} else if req.ACME != "" {
				return errors.New("--acme-directory goes with --acme")
			}
			for _, file := range []*string{&req.CertFile, &req.KeyFile} {
				if *file != "" && err == nil {
					*file, err = filepath.Abs(*file)
				}
			}
			return err
		},
		RunE: func(cmd *cobra.Command, _ []string) error { return ask(a, cmd, api.OpenPortal, req, printPortal) },
	}
	flags := cmd.Flags()
	flags.BoolVar(&withACME, "acme", false, "get the certificate by ACME, which needs port 443, and accept the authority's terms")
	flags.StringVar(&req.ACME, "acme-directory", "", "`URL` of the authority's directory (default Let's Encrypt's)")
	flags.StringVar(&req.CertFile, "cert", "", "`file` with the certificate and its chain, which is read again when it changes")
	flags.StringVar(&req.KeyFile, "key", "", "`file` with the certificate's key")
	flags.BoolVar(&req.Proxy, "proxy", false, "serve plain HTTP to a proxy in front, which has the certificate")
	flags.StringVar(&req.Listen, "listen", "", "`host:port` to listen at (default the URL's port, or 127.0.0.1:6111 with --proxy)")
	flags.StringVar(&req.Endpoint, "endpoint", "", "`host[:port]` at which devices reach this machine by UDP (default the URL's host)")
	flags.IntVar(&req.Devices, "devices", 0, "how many devices a person may have (default 5)")
	return cmd
}

func printPortal(p *printer, portal api.Portal) {
	if portal.URL == "" {
		p.line("The self-service page is off.")
		return
	}
	if portal.Serving {
		p.line("The self-service page is at %s, and listens at %s.", portal.URL, portal.Listen)
	} else {
		p.line("The self-service page at %s is not being served.", portal.URL)
	}
	if portal.Proxy {
		p.line("A proxy in front has its certificate.")
	} else if !portal.CertExpires.IsZero() {
		p.line("Its certificate is from %s, and lasts until %s.", cmp.Or(portal.ACME, portal.CertFile), portal.CertExpires.Local().Format(time.DateTime))
	}
	p.line("The provider must know the redirect %s.", portal.Redirect)
	p.line("Devices for each person: %d.", portal.Devices)
	p.paragraph(portal.Notices...)
}
