package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"tunneld/internal/api"
)

func (a *app) exposeCommand() *cobra.Command {
	cmd := a.exposureCommand(api.Expose, "PORT[:LOCALPORT]", &cobra.Command{
		Use:   "expose PORT[:LOCALPORT]",
		Short: "Let peers reach a local port of a userspace member",
		Long: `Pass TCP connections to PORT of this member's virtual addresses on to LOCALPORT
on loopback, which is the same number unless given. The policy judges PORT.
Write udp:PORT for UDP, which leads to 127.0.0.1.
The choice holds across restarts, until this machine leaves the session.

A daemon in userspace mode refuses every port that is not exposed. One with an
interface needs none of this.`,
		Example: `  tunneld expose 3000
  tunneld expose 80:8080
  tunneld expose udp:53:5353
  tunneld expose list
  tunneld expose remove 80`,
	})
	remove := a.exposureCommand(api.Unexpose, "PORT", &cobra.Command{
		Use:   "remove PORT[:LOCALPORT]",
		Short: "Stop exposing a port",
		Long: `Stop exposing a port, and end the connections that peers have to it. With
LOCALPORT, do so only if the port leads there.`,
		Example: "  tunneld expose remove 80",
	})
	cmd.AddCommand(remove, &cobra.Command{
		Use:     "list",
		Short:   "List the exposed ports",
		Long:    "List the ports that peers can reach, and the local port behind each.",
		Example: "  tunneld expose list",
		Args:    takes(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			list, err := api.ListExposed.Call(cmd.Context(), a.client(), api.None{})
			if err != nil {
				return err
			}
			return report(a, list, printExposed)
		},
	})
	return cmd
}

// exposureCommand makes cmd send its one argument by route.
func (a *app) exposureCommand(route api.Route[api.Exposure, api.Exposed], arg string, cmd *cobra.Command) *cobra.Command {
	var exposure api.Exposure
	cmd.Args = takes(arg)
	cmd.PreRunE = func(_ *cobra.Command, args []string) (err error) {
		exposure, err = parseExposure(args[0])
		return err
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if exposure.UDP {
			if err := a.checkExposesUDP(cmd.Context()); err != nil {
				return err
			}
		}
		if ports, _ := cutProtocol(args[0]); route == api.Unexpose && strings.Contains(ports, ":") {
			if err := a.checkLeadsTo(cmd.Context(), exposure); err != nil {
				return err
			}
		}
		list, err := route.Call(cmd.Context(), a.client(), exposure)
		if err != nil {
			return err
		}
		return report(a, list, printExposed)
	}
	return cmd
}

// checkExposesUDP keeps an older daemon from taking a UDP port for a TCP one.
func (a *app) checkExposesUDP(ctx context.Context) error {
	list, err := api.ListExposed.Call(ctx, a.client(), api.None{})
	if err == nil && list.UDPPorts == nil {
		return errors.New("the running daemon is too old to expose UDP; restart it")
	}
	return err
}

// checkLeadsTo refuses an exposure whose port leads elsewhere.
func (a *app) checkLeadsTo(ctx context.Context, named api.Exposure) error {
	list, err := api.ListExposed.Call(ctx, a.client(), api.None{})
	for _, e := range slices.Concat(list.Ports, list.UDPPorts) {
		if e.Port == named.Port && e.UDP == named.UDP && e != named {
			return fmt.Errorf("port %s leads to localhost:%d, not to %d, so it stays exposed; remove it with `tunneld expose remove %[1]s`",
				portText(e.Port, e.UDP), e.LocalPort, named.LocalPort)
		}
	}
	return err
}

func parseExposure(text string) (e api.Exposure, err error) {
	ports, udp := cutProtocol(text)
	port, local, both := strings.Cut(ports, ":")
	e.UDP = udp
	e.Port, err = parsePort(port)
	if e.LocalPort = e.Port; both && err == nil {
		e.LocalPort, err = parsePort(local)
	}
	if err != nil {
		return e, fmt.Errorf("%.40q is neither a port from 1 to 65535 nor a PORT:LOCALPORT such as 80:8080 or udp:53:5353", text)
	}
	return e, nil
}

// cutProtocol takes off a leading udp: or tcp:, as a policy has before a port.
func cutProtocol(text string) (rest string, udp bool) {
	text = strings.TrimSpace(text)
	protocol, rest, _ := strings.Cut(text, ":")
	if udp = strings.EqualFold(protocol, "udp"); udp || strings.EqualFold(protocol, "tcp") {
		return rest, udp
	}
	return text, false
}

func portText(port uint16, udp bool) string {
	if udp {
		return fmt.Sprint("udp:", port)
	}
	return strconv.Itoa(int(port))
}

func printExposed(p *printer, list api.Exposed) {
	all := slices.Concat(list.Ports, list.UDPPorts)
	if len(all) == 0 {
		p.line("No port is exposed. Let peers reach one with `tunneld expose PORT`.")
		return
	}
	rows := make([][]cell, len(all))
	for i, e := range all {
		rows[i] = []cell{{text: portText(e.Port, e.UDP)}, {text: fmt.Sprintf("localhost:%d", e.LocalPort)}}
	}
	p.table([]string{"PORT", "LEADS TO"}, rows)
}
