package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/google/renameio/v2/maybe"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"tunneld/internal/api"
	"tunneld/internal/daemon"
	"tunneld/tun"
)

const userspaceInterface = "userspace"

// userspaceFlags gives cmd --userspace, and the flags of the proxy.
func (a *app) userspaceFlags(cmd *cobra.Command, socks *netip.AddrPort) {
	cmd.Flags().BoolVar(&a.userspace, "userspace", false, "run without root and without a network interface")
	cmd.Flags().Var(parsed(socks, "", parseSocks), "socks", "serve a SOCKS5 and HTTP proxy at this `address`, such as 127.0.0.1:1080, or off")
	cmd.Flags().String(socksPasswordFlag, "", "`file` with a password for the proxy to ask for (default $"+socksPasswordVariable+")")
}

// parseSocks keeps a port alone on loopback. It gives zero for "off".
func parseSocks(text string) (netip.AddrPort, error) {
	text = strings.ToLower(strings.TrimSpace(text))
	if text == "off" {
		return netip.AddrPort{}, nil
	}
	if port := strings.TrimPrefix(text, "localhost:"); !strings.Contains(port, ":") {
		text = "127.0.0.1:" + port
	} else if strings.HasPrefix(text, ":") {
		text = "[::]" + text
	}
	address, err := netip.ParseAddrPort(text)
	if err != nil || address.Port() == 0 {
		return address, errors.New("want a port, an address with a port such as 127.0.0.1:1080, or off")
	}
	return address, nil
}

// ownFolder returns where an ordinary user's daemon keeps its state and its
// socket, which a runtime folder would lose at logout. Root has none.
func (a *app) ownFolder() string {
	var base string
	switch home, state := a.getenv("HOME"), a.getenv("XDG_STATE_HOME"); {
	case os.Geteuid() == 0:
	case runtime.GOOS == "windows":
		base = a.getenv("LocalAppData")
	case filepath.IsAbs(state):
		base = state
	case home == "":
	case runtime.GOOS == "darwin":
		base = filepath.Join(home, "Library", "Application Support")
	default:
		base = filepath.Join(home, ".local", "state")
	}
	if base == "" {
		return ""
	}
	return filepath.Join(base, a.instance.service())
}

// locateOwn turns the paths that nobody chose to the user's own daemon: if one
// is asked for, if one runs, or if one has run and the machine's does not.
func (a *app) locateOwn() {
	folder := a.ownFolder()
	if folder == "" {
		return
	}
	socket := filepath.Join(folder, filepath.Base(defaultSocket))
	if a.socket == a.instance.socket() && (a.userspace || exists(socket) || exists(socket+".lock") && !exists(a.socket)) {
		a.socket, a.userspace = socket, true
		a.stdout.rootless, a.stderr.rootless = true, true
	}
	if a.userspace && a.stateDir == a.instance.stateDir() {
		a.stateDir = folder
	}
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// configureUserspace makes config that of a daemon with no interface.
func (a *app) configureUserspace(config *daemon.Config, flags *pflag.FlagSet) error {
	config.Machine, config.Interface = config.Machine.InUserspace(), userspaceInterface
	// Made before the socket in it, whose folder would be open to all.
	if err := os.MkdirAll(config.StateDir, 0o700); err != nil {
		return fmt.Errorf("cannot create the state folder (%w); name another with --state-dir", err)
	}
	if flags.Changed("port") || a.instance != "" {
		return nil
	}
	usual := config.Port
	kept, err := keepPort(config.StateDir, usual, a.socket != defaultSocket && exists(defaultSocket))
	if config.Port, config.ServerPort = kept, kept+1; err != nil || portIsFree(kept) {
		return err
	}
	for port := uint16(firstInstancePort); port < firstInstancePort+maxInstances*portsPerInstance; port += portsPerInstance {
		if portIsFree(port) {
			config.Log.Warn("the daemon's port is taken, so it uses another for now", "taken", kept, "port", port)
			config.Port = port
			break
		}
	}
	return nil
}

// keepPort returns the port that was chosen at the first start: the usual one,
// unless it was taken or another daemon might want it.
func keepPort(stateDir string, usual uint16, spokenFor bool) (uint16, error) {
	path := filepath.Join(stateDir, portFileName)
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) && !spokenFor && portIsFree(usual) {
		return usual, maybe.WriteFile(path, fmt.Appendln(nil, usual), 0o600)
	}
	return instance("").port(stateDir, portIsFree)
}

// ensureDaemon starts a daemon if none runs, in userspace mode if that is the
// user's wish.
func (a *app) ensureDaemon(ctx context.Context, req api.UpRequest) error {
	if _, err := api.CheckHealth.Call(ctx, a.client(), api.None{}); api.CodeOf(err) != api.CodeNoDaemon || a.insideDaemon() {
		return a.checkMode(ctx)
	}
	if !a.userspace {
		// A daemon without an interface would only be in the way of the next try.
		err := a.checkDevice(defaultInterface)
		if errors.Is(err, tun.ErrPermission) || errors.Is(err, tun.ErrUnavailable) {
			if err := a.offerUserspace(ctx, req, err); err != nil {
				return err
			}
		}
	}
	return a.startDaemon(ctx)
}

// checkMode keeps --userspace from bringing up an interface.
func (a *app) checkMode(ctx context.Context) error {
	if !a.userspace {
		return nil
	}
	status, err := api.GetStatus.Call(ctx, a.client(), api.None{})
	if err == nil && !status.Userspace {
		return fmt.Errorf("the daemon at %s is not in userspace mode; stop it first, or start a second one with --instance NAME", a.socket)
	}
	return err
}

// offerUserspace asks on a terminal, and otherwise fails with what to type.
func (a *app) offerUserspace(ctx context.Context, req api.UpRequest, obstacle error) error {
	if a.interactive() {
		a.stderr.line("No daemon is running, and one started now could not make its interface: %v.", obstacle)
		a.stderr.line("In userspace mode it needs none: apps reach members through a SOCKS proxy, and members reach the ports that you expose.")
		fmt.Fprint(a.stderr.w, "Use userspace mode? [y/N] ")
		if yes, err := a.confirmed(ctx); yes || err != nil {
			a.userspace = true
			a.locateOwn()
			return err
		}
	}
	rest := " INVITE"
	if req.Host != nil {
		rest = " --host"
	}
	return fmt.Errorf("no daemon is running, and one started now could not make its interface (%w); "+
		"to do without root and an interface, run `tunneld up --userspace%s`", obstacle, rest)
}

// interactive reports whether there is a person to ask.
func (a *app) interactive() bool { return isTerminal(a.stdin) && isTerminal(a.stderr.w) && !a.json }

func isTerminal[Stream any](stream Stream) bool {
	f, ok := any(stream).(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

// confirmed reads an answer, and gives way to Ctrl-C.
func (a *app) confirmed(ctx context.Context) (bool, error) {
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(a.stdin).ReadString('\n') // no answer is no
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case word := <-answer:
		return word == "y" || word == "yes", nil
	case <-ctx.Done():
		return false, ctx.Err()
	}
}

// modeLines says how apps get into the tunnel, where that is not by an interface alone.
func modeLines(status api.Status) (lines []string) {
	if status.Socks.IsValid() {
		lines = append(lines, fmt.Sprintf("Apps reach members through the proxy socks5h://%s, which is an HTTP proxy too.", status.Socks))
	} else if status.Userspace {
		lines = append(lines, "There is no interface, so apps here need `tunneld forward`, or a proxy: `tunneld up --socks 1080`.")
	}
	if status.Userspace {
		lines = append(lines, "Members reach only the ports that you open with `tunneld expose PORT`.")
	}
	return lines
}
