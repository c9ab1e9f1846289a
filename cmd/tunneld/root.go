package main

import (
	"io"
	"log/slog"

	"github.com/spf13/cobra"

	"tunneld/internal/api"
)

const (
	defaultSocket   = api.DefaultSocket
	defaultStateDir = "/var/lib/tunneld"
)

// An app is what every command shares: its surroundings and the global flags.
type app struct {
	stdin          io.Reader
	stdout, stderr *printer
	getenv         func(string) string
	environ        []string
	checkDevice    func(name string) error // tun.Check
	blocked        func() bool             // tun.Blocked; may be nil

	onBehalfOf string // see api.Client.For

	instance  instance
	socket    string
	stateDir  string
	userspace bool // the daemon in question has no interface
	json      bool
	level     slog.LevelVar // of the log
	changed   *bool         // nil until the command has done what could change something
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "tunneld",
		Short: "Join machines into a private network",
		Long: `tunneld joins machines into a private, encrypted network, with direct paths
between them even behind home routers. One machine hosts a session, and the
others join it with an invite.

The exit status is 0 when done, 1 on failure and 2 on wrong usage.`,
		Example: `  sudo tunneld up --host    # on a machine that the others can reach
  sudo tunneld up INVITE    # on each of the others
  tunneld status`,
		Version: buildVersion().Version,
		PersistentPreRun: func(*cobra.Command, []string) {
			a.locate()
			a.stdout.instance, a.stderr.instance = a.instance, a.instance
		},
	}
	flags := root.PersistentFlags()
	flags.StringVar(&a.socket, "socket", "", "`path` of the daemon's socket (default $TUNNELD_SOCKET, or "+defaultSocket+")")
	flags.StringVar(&a.stateDir, "state-dir", "", "`folder` for keys and membership (default $TUNNELD_STATE_DIR, or "+defaultStateDir+")")
	flags.Var(parsed(&a.instance, "", parseInstance), "instance", "`name` of a further daemon, for being in several sessions at once")
	flags.BoolVar(&a.json, "json", false, "print the result as JSON")

	root.AddCommand(
		a.adminsCommand(),
		a.backupCommand(),
		a.connectCommand(),
		a.consoleCommand(),
		a.daemonCommand(),
		a.dnsCommand(),
		a.doctorCommand(),
		a.downCommand(),
		a.eventsCommand(),
		a.exitNodeCommand(),
		a.exposeCommand(),
		a.flowsCommand(),
		a.forwardCommand(),
		a.guestCommand(),
		a.inviteCommand(),
		a.leaveCommand(),
		a.levelCommand(),
		a.logCommand(),
		a.loginCommand(),
		a.membersCommand(),
		a.ncCommand(),
		a.pingCommand(),
		a.policyCommand(),
		a.portalCommand(),
		a.receiveCommand(),
		a.recoveryKeyCommand(),
		a.relaysCommand(),
		a.rendezvousCommand(),
		a.routesCommand(),
		a.restoreCommand(),
		a.sendCommand(),
		a.serversCommand(),
		a.setCommand(),
		a.ssoCommand(),
		a.statusCommand(),
		a.upCommand(),
		a.usersCommand(),
		a.versionCommand(),
		a.whoisCommand(),
	)
	return root
}

func (a *app) client() api.Client { return api.Client{Socket: a.socket, For: a.onBehalfOf} }

// report prints a command's result: as JSON under --json, and otherwise by calling text.
func report[T any](a *app, result T, text func(*printer, T)) error {
	if a.json {
		return a.stdout.json(withChanged[T]{a.changed, result})
	}
	text(a.stdout, result)
	return a.stdout.err
}

// progress prints a line of a result that is still growing, except under --json.
func (a *app) progress(format string, args ...any) {
	if !a.json {
		a.stdout.line(format, args...)
	}
}
