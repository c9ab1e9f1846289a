package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"net/netip"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"tunneld/internal/base/tally"
	"tunneld/internal/feature/metrics"
	"tunneld/internal/machine/underlay"
	"tunneld/internal/machine/websock"
	"tunneld/rendezvous"
)

const rendezvousHelp = `Run a rendezvous in the foreground, until SIGTERM or SIGINT. Members of sessions
find each other there, and it relays their traffic when no direct path works.
It cannot read that traffic or admit anyone, stores only its key, and needs no
privilege beyond its state folder.

It listens on two UDP ports, 6108 and 6109 by default. Once listening, it prints
its locator and writes it to the file "locator" in the state folder. Give that
to "tunneld up --host --rendezvous". The locator holds the token that permits
hosting here, so keep it private; invites leave the token out.

Members whose UDP is blocked come by TCP, to the first port's number. Strict
networks and most proxies let them out only to --listen-tcp :443. If a web
server has that port, have it pass /v1/stream to --listen-tcp, as HTTP or HTTPS,
and give its URL to --advertise.`

type rendezvousReport struct {
	Locator string   `json:"locator"`
	Hosts   []string `json:"hosts"`
	Ports   []uint16 `json:"udp_ports"`
	TCPPort uint16   `json:"tcp_port"`
	LANOnly bool     `json:"lan_only"`

	fronts []string // the web servers, as host:port, that pass streams to TCPPort
}

func (a *app) rendezvousCommand() *cobra.Command {
	var (
		config    rendezvous.ServerConfig
		hosts     []string
		metricsAt string
	)
	cmd := &cobra.Command{
		Use:   "rendezvous",
		Short: "Run a rendezvous server on its own",
		Long:  rendezvousHelp,
		Example: `  sudo tunneld rendezvous
  tunneld rendezvous --state-dir ~/rendezvous --advertise meet.example.com
  sudo tunneld rendezvous --listen-tcp 127.0.0.1:8443 --advertise https://meet.example.com`,
		Args:    takes(),
		PreRunE: func(*cobra.Command, []string) error { return checkHosts(hosts) },
	}
	logger := a.logFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		config.Network, config.OtherPort, config.Log = underlay.System(underlay.Options{}), config.Port+1, logger()
		err := a.serveRendezvous(cmd.Context(), config, hosts, metricsAt)
		if busy, ok := errors.AsType[*underlay.PortInUseError](err); ok && busy.Protocol == "UDP" {
			return fmt.Errorf("%w, or choose another pair with --port", err)
		}
		if errors.Is(err, fs.ErrPermission) {
			return fmt.Errorf("%w; run this command with sudo, or with a --state-dir, --port and --listen-tcp open to this user", err)
		}
		return err
	}
	flags := cmd.Flags()
	flags.BoolVar(&config.Open, "open", false, "let anyone host a session here, without the locator's token")
	flags.StringSliceVar(&hosts, "advertise", nil, "`host` name, address or https:// URL to put in the locator; may be repeated (default this machine's addresses)")
	flags.Var(parsed(&config.Port, "6108", between[uint16](1, math.MaxUint16-1)), "port", "UDP `port`; the next one is used too")
	relayFlags(cmd, &config.ListenTCP, &config.RelayLimit)
	metricsFlag(cmd, &metricsAt)
	return cmd
}

func (a *app) serveRendezvous(ctx context.Context, config rendezvous.ServerConfig, hosts []string, metricsAt string) (err error) {
	advertised, err := websock.ParseAdvertisement(hosts)
	if err != nil {
		return err
	}
	result := rendezvousReport{Hosts: advertised.Hosts, Ports: []uint16{config.Port, config.OtherPort}}
	if len(hosts) == 0 {
		if result.Hosts, result.LANOnly = ownHosts(config.Network.Addrs()); len(result.Hosts) == 0 {
			return errors.New("this machine has no address to put in the locator; connect it to a network, or give --advertise")
		}
	}
	folder, err := openServerFolder(a.stateDir)
	if err != nil {
		return err
	}
	defer folder.close()
	if config.Key, err = folder.key(); err != nil {
		return err
	}
	config.Counters = new(tally.Counters)
	server, err := rendezvous.Serve(config)
	if err != nil {
		return err
	}
	defer server.Close()
	stopMetrics, err := metrics.Serve(metricsAt, func(page metrics.Page) { page.Rendezvous(config.Counters, server.Census()) },
		func(context.Context) bool { return true })
	if err != nil {
		return err
	}
	defer stopMetrics()
	result.TCPPort = server.TCPPort()
	locator := server.Locator(result.Hosts...)
	if len(advertised.Fronts) > 0 {
		locator.Server.TCP = advertised.Fronts
	}
	result.Locator, result.fronts = locator.String(), advertised.Fronts
	if err := folder.write("locator", result.Locator); err != nil {
		return err
	}
	if err := report(a, result, a.printRendezvous); err != nil {
		return err
	}
	if warning := advertised.Warning(config.ListenTCP); warning != "" {
		a.stderr.paragraph(warning)
	}
	defer a.supervise(ctx, config.Log, func(ctx context.Context) error { return checkRendezvous(ctx, server.Port()) })()
	<-ctx.Done()
	return nil
}

// maxOwnHosts keeps the locator short on a machine with many interfaces.
const maxOwnHosts = 4

// ownHosts lists the machine's addresses, public ones first.
func ownHosts(addrs []netip.Prefix) (hosts []string, lanOnly bool) {
	var public, private []string
	for _, prefix := range addrs {
		if addr := prefix.Addr(); underlay.Public(addr) {
			public = append(public, addr.String())
		} else {
			private = append(private, addr.String())
		}
	}
	hosts = slices.Concat(public, private)
	return hosts[:min(len(hosts), maxOwnHosts)], len(public) == 0
}

func (a *app) printRendezvous(p *printer, result rendezvousReport) {
	p.line("%s", result.Locator)
	firewall := "Open these ports in any firewall."
	if len(result.fronts) > 0 {
		firewall = fmt.Sprintf("Open the UDP ports in any firewall, and have the web server at %s pass /v1/stream to the TCP port.",
			strings.Join(result.fronts, " and "))
	}
	a.stderr.paragraph(
		fmt.Sprintf("Listening on UDP %d and %d and TCP %d as %s. %s",
			result.Ports[0], result.Ports[1], result.TCPPort, strings.Join(result.Hosts, ", "), firewall),
		"Host a session through it with `tunneld up --host --rendezvous LOCATOR`.")
	if result.LANOnly {
		a.stderr.paragraph("This machine has no public address, so the locator works only on its own network. " +
			"If a public name or address leads here, give it with --advertise.")
	}
}
