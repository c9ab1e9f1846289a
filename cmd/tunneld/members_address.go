package main

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/spf13/cobra"

	"tunneld/internal/api"
)

func (a *app) membersAddressCommand() *cobra.Command {
	var req api.MemberRequest
	return &cobra.Command{
		Use:   "address NAME IP",
		Short: "Give a member another address",
		Long: `Give a member a free address of the session, IPv4 or IPv6. The other one changes with it.
The member keeps its name and its rights under the policy. Its open connections end.`,
		Example: "  sudo tunneld members address nas 10.201.0.50",
		Args:    takes("NAME", "IP"),
		PreRunE: func(_ *cobra.Command, args []string) (err error) {
			req.Member = args[0]
			if req.Address, err = netip.ParseAddr(strings.TrimSpace(args[1])); err != nil {
				return fmt.Errorf("%.60q is not one address, such as 10.201.0.50; `tunneld members` shows those in use", args[1])
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			return ask(a, cmd, api.AddressMember, req, func(p *printer, m api.Listing) {
				p.line("%s is now at %s and %s.", m.Name, m.IPv4, m.IPv6)
			})
		},
	}
}
