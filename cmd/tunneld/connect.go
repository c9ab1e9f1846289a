package main

import (
	"fmt"
	"net"

	"github.com/spf13/cobra"

	"tunneld/internal/api"
)

func (a *app) connectCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "connect PEER HOST:PORT",
		Short: "Remember a direct address for a member",
		Long: `Remember an address at which a member can be reached, and try it now. This needs
no rendezvous. Whoever answers there must still prove the member's key.

PEER is a name, a virtual address or an ID. PORT is the UDP port of the
member's daemon, which is 6107 unless it was changed or is forwarded.`,
		Example: `  sudo tunneld connect nas 192.168.1.20:6107
  sudo tunneld connect vps '[2001:db8::7]:6107'`,
		Args:    takes("PEER", "HOST:PORT"),
		PreRunE: func(_ *cobra.Command, args []string) error { return checkHostPort(args[1]) },
		RunE: func(cmd *cobra.Command, args []string) error {
			req := api.ConnectRequest{Peer: args[0], Address: args[1]}
			if _, err := api.Connect.Call(cmd.Context(), a.client(), req); err != nil {
				return err
			}
			return report(a, req, func(p *printer, req api.ConnectRequest) {
				p.line("%s will be tried at %s. Check the path with `tunneld ping %[1]s`.", req.Peer, req.Address)
			})
		},
	}
}

func checkHostPort(address string) error {
	host, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = parsePort(port)
	}
	if err != nil || host == "" {
		return fmt.Errorf("%q is not a HOST:PORT such as 192.168.1.20:6107 or [2001:db8::7]:6107", address)
	}
	return nil
}
