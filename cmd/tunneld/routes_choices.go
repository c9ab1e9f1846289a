package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"tunneld/internal/api"
)

func (a *app) routeChoiceCommands() []*cobra.Command {
	return []*cobra.Command{
		a.routeEdit(api.IgnoreRoute, new(api.RouteRequest), nil, &cobra.Command{
			Use:   "ignore CIDR...",
			Short: "Leave a subnet out, on this machine",
			Long: `Have this machine do as if no member routed these addresses. CIDR may be a subnet,
a part of one, or a network that holds several. "routes reset" undoes it.`,
			Example: "  sudo tunneld routes ignore 10.20.0.0/16",
		}),
		a.routesUseCommand(),
		a.routeEdit(api.ResetRoute, new(api.RouteRequest), nil, &cobra.Command{
			Use:     "reset CIDR...",
			Short:   "Undo \"routes ignore\" or \"routes use\"",
			Long:    "Forget this machine's choice for a network, and treat it as every member does.",
			Example: "  sudo tunneld routes reset 192.168.1.0/24",
		}),
	}
}

func (a *app) routesUseCommand() *cobra.Command {
	var req api.RouteRequest
	cmd := a.routeEdit(api.UseRoute, &req, nil, &cobra.Command{
		Use:   "use CIDR... via NAME",
		Short: "Send a subnet by one router, on this machine",
		Long: `Send a subnet, or a part of one, by this router and no other. It then wins over a
LAN with the same addresses, but for this machine's own address and gateway. If the
router fails, no standby takes over. "routes reset" undoes it.`,
		Example: "  sudo tunneld routes use 192.168.1.0/24 via nas",
	})
	readRoutes := cmd.Args
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		via := len(args) - 2
		if via < 1 || !strings.EqualFold(args[via], "via") {
			return errors.New("name a network and its router, as in `tunneld routes use 192.168.1.0/24 via nas`")
		}
		req.Member = args[via+1]
		return readRoutes(cmd, args[:via])
	}
	return cmd
}

// choiceLines leaves out the choices that have a problem, for which there are notices.
func choiceLines(choices []api.RouteChoice) (lines []string) {
	for _, c := range choices {
		if c.Via == nil {
			lines = append(lines, fmt.Sprintf("This machine ignores routes to %s.", c.Route))
		} else if c.Problem == "" {
			lines = append(lines, fmt.Sprintf("This machine sends %s by %s alone.", c.Route, c.Via.Name))
		}
	}
	return lines
}
