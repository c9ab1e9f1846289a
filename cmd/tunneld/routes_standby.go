package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"tunneld/internal/api"
)

func (a *app) routesApproveCommand() *cobra.Command {
	var (
		req     api.RouteRequest
		standby bool
	)
	cmd := a.routeEdit(api.ApproveRoute, &req, []string{"NAME"}, &cobra.Command{
		Use:   "approve NAME CIDR|exit...",
		Short: "Let a member route, on a full admin",
		Long: `Let a member route a subnet, or be an exit node. The approval may come before the
offer.

Approve one subnet for two members, and each stands by for the other. That is
wrong for two LANs that only have the same addresses, so a terminal is asked first,
and a script is warned. Offer one of those with "routes offer CIDR --as OTHER".`,
		Example: "  sudo tunneld routes approve nas 192.168.1.0/24\n  sudo tunneld routes approve vps exit",
	})
	cmd.Flags().BoolVar(&standby, "standby", false, "neither ask nor warn: the subnet's other routers are on the same LAN")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		var warnings []string
		if !standby {
			check, _ := api.CheckApproval.Call(cmd.Context(), a.client(), req) // the approval tells of a failure
			warnings = check.Warnings
		}
		if len(warnings) > 0 && a.interactive() {
			if err := a.confirmStandbys(cmd.Context(), warnings); err != nil {
				return err
			}
			warnings = nil
		}
		if err := a.editRoutes(cmd.Context(), api.ApproveRoute, req); err != nil {
			return err
		}
		for _, text := range warnings {
			a.stderr.line("warning: %s", text)
		}
		return nil
	}
	return cmd
}

func (a *app) confirmStandbys(ctx context.Context, warnings []string) error {
	for _, text := range warnings {
		a.stderr.line("%s", text)
	}
	fmt.Fprint(a.stderr.w, "Are they on the same LAN? [y/N] ")
	if yes, err := a.confirmed(ctx); yes || err != nil {
		return err
	}
	return errors.New("nothing was approved")
}
