package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"tunneld/internal/api"
)

func (a *app) routesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "routes",
		Short: "List, offer and approve routes to subnets and the internet",
		Long: `List every route that is offered or approved, whether this machine uses it, and
why not. A member offers a subnet, or "exit" for the whole internet, and an
admin approves it. Every member then reaches the subnet, unless it is part of
that member's own network. An exit is used only by those who choose it with
"tunneld exit-node".`,
		Example: `  sudo tunneld routes offer 192.168.1.0/24        # on the router
  sudo tunneld routes approve nas 192.168.1.0/24  # on an admin
  tunneld routes`,
		Args: noCommand,
		RunE: func(cmd *cobra.Command, _ []string) error {
			routing, err := api.GetRoutes.Call(cmd.Context(), a.client(), api.None{})
			if err != nil {
				return err
			}
			return report(a, routing, printRoutes)
		},
	}
	cmd.AddCommand(
		a.routesOfferCommand(),
		a.routeEdit(api.WithdrawRoute, new(api.RouteRequest), nil, &cobra.Command{
			Use:     "withdraw CIDR|exit...",
			Short:   "Take an offer back",
			Long:    "Take an offer back, and stop routing it at once. Its approval is kept.",
			Example: "  sudo tunneld routes withdraw exit",
		}),
		a.routesApproveCommand(),
		a.routeEdit(api.RevokeRoute, new(api.RouteRequest), []string{"NAME"}, &cobra.Command{
			Use:   "revoke NAME CIDR|exit...",
			Short: "Take an approval back, on a full admin",
			Long: `Take an approval back. Machines that use NAME as their exit node lose the
internet until they choose another, or none.`,
			Example: "  sudo tunneld routes revoke vps exit",
		}),
	)
	cmd.AddCommand(a.routeChoiceCommands()...)
	return cmd
}

func (a *app) routesOfferCommand() *cobra.Command {
	var req api.RouteRequest
	cmd := a.routeEdit(api.OfferRoute, &req, nil, &cobra.Command{
		Use:   "offer CIDR|exit...",
		Short: "Offer to route a subnet, or the internet, for other members",
		Long: `Offer to route a subnet, or with "exit" the whole internet. Nothing changes until
an admin approves. The offer is kept, and reaches one when that is online. Offer a
subnet again to change its options.

With --no-nat the subnet sees who is calling, and its machines can call members and
other sites, as far as the policy allows. Its gateway then needs the static routes
that this command prints.

With --as, members reach the subnet under another prefix of the same length, and
that is the one to approve. It tells apart two LANs that have the same addresses.`,
		Example: `  sudo tunneld routes offer 192.168.1.0/24 fd12:3456::/64
  sudo tunneld routes offer 192.168.50.0/24 --no-nat
  sudo tunneld routes offer 192.168.1.0/24 --as 10.177.1.0/24
  sudo tunneld routes offer exit`,
	})
	cmd.Flags().BoolVar(&req.NoNAT, "no-nat", false, "keep source addresses, and let the subnet open connections")
	cmd.Flags().Func("as", "the `CIDR` under which members see the subnet", func(text string) (err error) {
		req.As, err = parseAlias(text)
		return err
	})
	return cmd
}

// parseAlias reads the prefix under which members are to see a subnet.
func parseAlias(text string) (netip.Prefix, error) {
	as, err := api.ParseDestination(text)
	if as.Exit {
		err = errors.New("it takes a network such as 10.177.1.0/24")
	}
	return as.Network, err
}

// routeEdit completes a command whose arguments are the named ones and then routes. Its flags may fill req.
func (a *app) routeEdit(call api.Route[api.RouteRequest, api.Routing], req *api.RouteRequest, named []string, cmd *cobra.Command) *cobra.Command {
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) <= len(named) {
			return takes(append(named, "CIDR or exit")...)(cmd, args)
		}
		if len(named) > 0 {
			req.Member = args[0]
		}
		for _, arg := range args[len(named):] {
			route, err := api.ParseDestination(arg)
			if err != nil {
				return err
			}
			req.Routes = append(req.Routes, route)
		}
		return nil
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return a.editRoutes(cmd.Context(), call, *req) }
	return cmd
}

// editRoutes makes a call, and prints the routes that it concerns.
func (a *app) editRoutes(ctx context.Context, call api.Route[api.RouteRequest, api.Routing], req api.RouteRequest) error {
	routing, err := call.Call(ctx, a.client(), req)
	if err != nil {
		return err
	}
	return report(a, routing, func(p *printer, routing api.Routing) {
		routing.Routes = slices.DeleteFunc(routing.Routes, func(s api.RouteStatus) bool {
			return !slices.ContainsFunc(req.Routes, func(d api.Destination) bool {
				return d == s.Route || d.Network == s.Real && !d.Exit || call == api.ResetRoute && d.Network.Overlaps(s.Route.Network)
			})
		})
		routing.Choices = slices.DeleteFunc(routing.Choices, func(c api.RouteChoice) bool {
			return !slices.Contains(req.Routes, api.Destination{Network: c.Route})
		})
		if len(routing.Routes) == 0 {
			p.line("%s", cmp.Or(strings.Join(choiceLines(routing.Choices), " "), "No member offers that now, or is approved for it."))
			p.paragraph(routing.Notices...)
			return
		}
		printRoutes(p, routing)
	})
}

func printRoutes(p *printer, routing api.Routing) {
	var rows [][]cell
	for _, s := range routing.Routes {
		state := cell{"in use", green}
		if !s.InUse {
			state = cell{text: s.Reason}
		}
		route := s.Route.String()
		if s.Real.IsValid() {
			route += " for " + s.Real.String()
		}
		if s.NoNAT {
			route += " (no NAT)"
		}
		via := s.Via.Name
		if s.ApprovedByTag != "" {
			via += " (tag:" + s.ApprovedByTag + ")"
		}
		rows = append(rows, []cell{{text: route}, {text: via}, state})
	}
	if rows == nil {
		p.line("No member offers a route. To offer one, run `sudo tunneld routes offer CIDR` or `sudo tunneld routes offer exit`.")
	} else {
		p.table([]string{"ROUTE", "VIA", "STATE"}, rows)
	}
	printReturnRoutes(p, routing.Routes)
	p.paragraph(append(choiceLines(routing.Choices), routing.Notices...)...)
}

func printReturnRoutes(p *printer, routes []api.RouteStatus) {
	for _, s := range routes {
		if len(s.ReturnRoutes) > 0 {
			p.paragraph(fmt.Sprintf("Unless this machine is the gateway of %s, that gateway needs these static routes:", cmp.Or(s.Real, s.Route.Network)))
		}
		for _, route := range s.ReturnRoutes {
			p.line("  %s", route.Command())
		}
		if len(s.ReturnRoutes) == 1 {
			p.line("It will need one more for each site that is added; `tunneld routes` lists them.")
		}
	}
}
