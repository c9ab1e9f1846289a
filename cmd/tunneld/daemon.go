package main

import (
	"cmp"
	"errors"
	"log/slog"

	"github.com/spf13/cobra"

	"tunneld/internal/base/settings"
	"tunneld/internal/daemon"
	"tunneld/tun"
)

const defaultInterface = "tunnel0"

func (a *app) daemonCommand() *cobra.Command {
	var (
		config             = daemon.Config{Overrides: settings.Values{}}
		unknownVariables   []string
		offloads           daemon.Offloads
		noPortMap, noSpray bool
	)
	cmd := &cobra.Command{
		Use:   "daemon",
		Short: "Run the daemon in the foreground",
		Long: `Run the daemon in the foreground, logging to stderr, until SIGTERM or SIGINT.
If the machine was up when the last daemon stopped, it comes up again.

"tunneld up" starts a daemon when none is running, so this command is for
service managers and for settings other than the defaults. Creating the
interface takes root or CAP_NET_ADMIN.

Given --invite-file, it joins by itself and keeps trying until it has. It then
offers --routes, chooses --exit-node and opens --expose. Starting again with the
same set-up changes nothing.

Each flag is also a variable, such as TUNNELD_INVITE_FILE, and a key of the TOML
file, such as invite-file = "/etc/tunneld/invite". A flag beats a variable, and a
variable beats the file. The systemd credentials tunneld.invite and tunneld.token
count when no file is named.

With --userspace there is no interface, and no need for root. Apps reach members
through the --socks proxy, and members reach the ports that "tunneld expose"
opens. An ordinary user's state and socket are then in ~/.local/state/tunneld.

With --instance NAME, the interface is tun-NAME and the port is chosen once and
kept in the state folder. A rendezvous that it hosts uses the next two ports.`,
		Example: `  sudo tunneld daemon
  sudo tunneld daemon --invite-file /etc/tunneld/invite --routes 192.168.1.0/24
  tunneld daemon --userspace --socks 127.0.0.1:1080
  sudo tunneld daemon --port 41000 --interface work0 --log-level debug`,
		Args: takes(),
		PreRunE: func(cmd *cobra.Command, _ []string) (err error) {
			if unknownVariables, err = a.fillFlags(cmd); err != nil {
				return err
			}
			if err := cmp.Or(a.checkSetup(config.Setup), cmd.ValidateFlagGroups()); err != nil || a.userspace {
				return err
			}
			// Any other obstacle may be gone by the time that the machine comes up.
			if err := a.checkDevice(config.Interface); errors.Is(err, tun.ErrInvalidName) {
				return err
			}
			return nil
		},
	}
	logger := a.logFlag(cmd)
	config.Level, config.RunCommand = &a.level, a.runForConsole
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		defer func() { err = explainReadOnly(err) }()
		config.Version, config.Socket, config.StateDir = buildVersion().Version, a.socket, a.stateDir
		config.Machine, config.Log, config.Program = daemon.System(offloads), logger(), a.program()
		config.Restarting = func() bool { return interrupted(cmd.Context()) }
		for _, name := range unknownVariables {
			config.Log.Warn("this variable means nothing to the daemon; see `tunneld daemon --help`", "name", name)
		}
		if config.Ephemeral {
			config.StateDir = a.ephemeralDir()
		}
		if noPortMap {
			settings.PortMap.Put(config.Overrides, false)
		}
		if noSpray {
			settings.Spray.Put(config.Overrides, false)
		}
		if cmd.Flags().Changed("log-level") {
			settings.LogLevel.Put(config.Overrides, config.Level.Level())
		}
		if err := a.instance.configure(&config, cmd.Flags()); err != nil {
			return err
		}
		if config.SocksPassword, err = a.socksPassword(cmd); err != nil {
			return err
		}
		if !a.userspace {
			config.Machine = config.Machine.WithNames(config.StateDir, config.Interface)
		} else if err := a.configureUserspace(&config, cmd.Flags()); err != nil {
			return err
		}
		defer a.supervise(cmd.Context(), config.Log, a.checkDaemon)()
		return daemon.Run(cmd.Context(), config)
	}
	flags := cmd.Flags()
	flags.Var(parsed(&config.Port, "6107", parsePort), "port", "UDP `port` for peers and servers")
	flags.StringVar(&config.Interface, "interface", defaultInterface, "`name` of the network interface")
	flags.BoolVar(&noPortMap, "no-portmap", false, "do not ask the router to forward the port by PCP, NAT-PMP or UPnP")
	flags.BoolVar(&noSpray, "no-spray", false, "do not try many ports to get through a hard NAT")
	flags.BoolVar(&offloads.NoTUN, "no-tun-offload", false, "turn off checksum and segmentation offloads on the interface")
	flags.BoolVar(&offloads.NoGSO, "no-gso", false, "send UDP without segmentation offload")
	flags.BoolVar(&offloads.NoGRO, "no-gro", false, "receive UDP without coalescing")
	a.userspaceFlags(cmd, &config.Socks)
	cmd.MarkFlagsMutuallyExclusive("userspace", "interface")
	metricsFlag(cmd, &config.Metrics)
	flags.String("config", "", "TOML `file` of the set-up (default "+configDir+"/tunneld.toml, if it is there)")
	a.setupFlags(flags, &config)
	settingFlags(flags, config.Overrides)
	return cmd
}

// logFlag gives cmd --log-level, and returns the way to its logger.
func (a *app) logFlag(cmd *cobra.Command) func() *slog.Logger {
	var level slog.Level
	cmd.Flags().Var(parsed(&level, "info", settings.ParseLevel), "log-level", "least `level` to log: debug, info, warn or error")
	return func() *slog.Logger {
		a.level.Set(level)
		return slog.New(slog.NewTextHandler(a.stderr.w, &slog.HandlerOptions{Level: &a.level}))
	}
}
