package main

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"tunneld/internal/api"
)

func (a *app) dnsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dns",
		Short: "List and change the session's own names",
		Long: `List the session's domain, its records, and the domains that go to an office's name
server. On a full admin, the commands below change them for every member, and move
the session to level 2.`,
		Example: `  tunneld dns
  sudo tunneld dns add wiki nas
  sudo tunneld dns forward corp.example 192.168.50.2`,
		Args: noCommand,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return ask(a, cmd, api.GetDNS, api.None{}, printDNS)
		},
	}
	cmd.AddCommand(a.dnsAddCommand(), a.dnsDomainCommand(), a.dnsForwardCommand(), a.dnsRemoveCommand())
	return cmd
}

func (a *app) dnsAddCommand() *cobra.Command {
	return a.changesDNS(api.AddDNSRecord, &cobra.Command{
		Use:   "add NAME TARGET...",
		Short: "Make a name under the session's domain",
		Long: `Make a name under the session's domain, or give one other targets. A name that
starts with "*." stands for all names below the rest. A target is a member, another
record, an address, tag:NAME for the members that have the tag and are online, or
one name in another domain.`,
		Example: `  sudo tunneld dns add wiki nas
  sudo tunneld dns add '*.apps' tag:web
  sudo tunneld dns add printer 192.168.50.9 fd50::9`,
		Args: takesMore("NAME", "TARGET"),
	})
}

func (a *app) dnsForwardCommand() *cobra.Command {
	return a.changesDNS(api.AddDNSForward, &cobra.Command{
		Use:   "forward DOMAIN SERVER...",
		Short: "Send a domain to an office's name server",
		Long: `Have every member look up the names under a domain at other servers, through the
tunnel. A network stands for its reverse zones. A server is a member, or an address
in an approved subnet, and may have a port. Servers are tried in their order.`,
		Example: `  sudo tunneld dns forward corp.example 192.168.50.2 192.168.50.3
  sudo tunneld dns forward 192.168.50.0/24 192.168.50.2
  sudo tunneld dns forward consul db1:8600`,
		Args: takesMore("DOMAIN", "SERVER"),
	})
}

func (a *app) dnsRemoveCommand() *cobra.Command {
	return a.changesDNS(api.RemoveDNS, &cobra.Command{
		Use:   "remove NAME",
		Short: "Remove a record or a forward",
		Long:  "Remove a record or a forward. Where both have one name, the record's is written with the session's domain.",
		Example: `  sudo tunneld dns remove '*.apps'
  sudo tunneld dns remove corp.example`,
		Args: takes("NAME"),
	})
}

func (a *app) dnsDomainCommand() *cobra.Command {
	return a.changesDNS(api.SetDNSDomain, &cobra.Command{
		Use:   "domain DOMAIN",
		Short: "Give the session a domain of its own",
		Long: `Move members' names and the records to another domain, in place of tunnel.internal.
Members see no other name under it, so choose one that nothing else uses.`,
		Example: `  sudo tunneld dns domain vpn.example.com
  sudo tunneld dns domain tunnel.internal    # as at first`,
		Args: takes("DOMAIN"),
	})
}

// takesMore is takes, and lets the last argument come several times.
func takesMore(names ...string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		return takes(names...)(cmd, args[:min(len(args), len(names))])
	}
}

// changesDNS has cmd send its arguments to a route, and print what that has changed.
func (a *app) changesDNS(route api.Route[api.DNSRequest, api.DNS], cmd *cobra.Command) *cobra.Command {
	var req api.DNSRequest
	if route != api.RemoveDNS {
		forceLevelFlag(cmd, &req.Force)
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		before, err := api.GetDNS.Call(cmd.Context(), a.client(), api.None{})
		if err != nil {
			return err
		}
		req.Name, req.Targets = args[0], args[1:]
		return ask(a, cmd, route, req, func(p *printer, after api.DNS) { printDNSChange(p, before, after) })
	}
	return cmd
}

// A dnsRow is a record or a forward.
type dnsRow struct{ name, kind, targets string }

func dnsRows(list api.DNS) (rows []dnsRow, problems []string) {
	for _, record := range list.Records {
		rows = append(rows, dnsRow{record.Name + "." + list.Domain, "record", strings.Join(record.Targets, ", ")})
		problems = append(problems, record.Problem)
	}
	for _, forward := range list.Forwards {
		rows = append(rows, dnsRow{forward.Domain, "forward", strings.Join(forward.Servers, ", ")})
		problems = append(problems, forward.Problem)
	}
	return rows, slices.DeleteFunc(problems, func(problem string) bool { return problem == "" })
}

func printDNS(p *printer, list api.DNS) {
	p.line("Members are NAME.%s. Containers, guests and sites ask at %s.", list.Domain, list.NameServer)
	rows, problems := dnsRows(list)
	if len(rows) == 0 {
		p.line("There are no records or forwards. `tunneld dns add NAME TARGET` makes a record.")
		return
	}
	var cells [][]cell
	for _, row := range rows {
		cells = append(cells, plainCells(row.name, row.kind, row.targets))
	}
	p.line("")
	p.table([]string{"NAME", "KIND", "TO"}, cells)
	p.paragraph(problems...)
}

func printDNSChange(p *printer, before, after api.DNS) {
	was, _ := dnsRows(before)
	is, problems := dnsRows(after)
	switch {
	case before.Domain != after.Domain:
		p.line("Members are now NAME.%s, and see no other names under it. Those under %s are gone.", after.Domain, before.Domain)
	case slices.Equal(was, is):
		p.line("That was so already.")
	default:
		printDNSRows(p, "Removed", was, is)
		printDNSRows(p, "Added", is, was)
	}
	p.paragraph(problems...)
}

func printDNSRows(p *printer, verb string, rows, except []dnsRow) {
	for _, row := range rows {
		if !slices.Contains(except, row) {
			p.line("%s the %s from %s to %s.", verb, row.kind, row.name, row.targets)
		}
	}
}
