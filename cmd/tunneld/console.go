package main

import (
	"context"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"tunneld/internal/api"
	"tunneld/internal/feature/console"
)

func (a *app) consoleCommand() *cobra.Command {
	var req api.ConsoleRequest
	cmd := &cobra.Command{
		Use:   "console",
		Short: "Print a link to the web console",
		Long: `Have the daemon serve its web console on loopback, and print a link that lets one
browser in, with your rights. On an admin it runs the session; on any other member
it shows that machine's own view and settings.

An admin can also serve it inside the tunnel, with "tunneld set --console", to the
members that a rule with ports = ["console"] names.`,
		Example: "  sudo tunneld console\n  sudo tunneld console stop",
		Args:    noCommand,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return ask(a, cmd, api.OpenConsole, req, printConsoleLink)
		},
	}
	cmd.Flags().Var(parsed(&req.Port, "", parsePort), "port", "TCP `port` on loopback (default 6112, or a free one)")
	cmd.AddCommand(&cobra.Command{
		Use:     "stop",
		Short:   "Close the console on loopback, and sign every browser out",
		Long:    "Stop listening on loopback. Every link stops working, used or not.",
		Example: "  sudo tunneld console stop",
		Args:    takes(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			return ask(a, cmd, api.CloseConsole, api.None{}, func(p *printer, _ api.None) { p.line("The console is closed on loopback.") })
		},
	})
	return cmd
}

func printConsoleLink(p *printer, link api.ConsoleLink) {
	host, err := os.Hostname()
	if err != nil {
		host = "HOST"
	}
	p.line("Open this link within %s. It works once.", roughly(time.Until(link.Expires)))
	p.write("")
	p.line("  %s", link.Link)
	p.paragraph("If your browser is on another machine, run this there first:")
	p.write("")
	p.line("  ssh -N -L %d:127.0.0.1:%[1]d %s", link.Port, host)
	if link.Inside != "" {
		p.paragraph("The members that the policy names need no link: " + link.Inside)
	}
}

// rootless reports whether a daemon is an ordinary user's own, which sudo would miss.
func (a *app) rootless() bool { return a.userspace && os.Geteuid() != 0 }

// program returns the words with which a daemon's owner begins a command for it.
func (a *app) program() string {
	words := "tunneld"
	if !a.rootless() {
		words = "sudo " + words
	}
	if a.instance != "" {
		words += " --instance " + string(a.instance)
	}
	return words
}

// insideDaemon reports whether the command is a form's. It must not start a daemon or
// stand in for one, as it otherwise would on finding that its own has stopped answering.
func (a *app) insideDaemon() bool { return a.onBehalfOf != "" }

// runForConsole runs a command line inside the daemon, as if it were typed with no terminal.
func (a *app) runForConsole(ctx context.Context, client api.Client, args []string, stdin string) console.Output {
	var stdout, stderr strings.Builder
	prefix := commandPrefix{rootless: a.rootless()}
	inner := &app{
		stdin: strings.NewReader(stdin), stdout: &printer{w: &stdout, commandPrefix: prefix}, stderr: &printer{w: &stderr, commandPrefix: prefix},
		getenv: func(string) string { return "" }, onBehalfOf: client.For, instance: a.instance,
	}
	status := inner.run(ctx, append([]string{"--socket=" + client.Socket}, args...))
	return console.Output{Stdout: stdout.String(), Stderr: stderr.String(), Failed: status != exitDone}
}
