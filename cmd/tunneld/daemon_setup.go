package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"

	"github.com/spf13/pflag"

	"tunneld/internal/api"
	"tunneld/internal/daemon"
	"tunneld/internal/session/invite"
)

// setupFlags gives the daemon the flags that stand for commands.
func (a *app) setupFlags(flags *pflag.FlagSet, config *daemon.Config) {
	setup := &config.Setup
	flags.Var(parsed(&setup.Invite, "", a.secretFile("invite", a.readInviteFile)), "invite-file", "`file` with the invite to join by, as soon as that works")
	flags.Var(parsed(&setup.Token, "", a.secretFile("token", a.readToken)), "token-file", "`file` with this job's or pod's token, for the invite of a trust")
	flags.StringVar(&setup.Name, "name", "", "`name` to join under (default the host name)")
	flags.Var(listed(&setup.Routes, parseOffer), "routes", "`list` of routes to offer: exit, or a CIDR that \"no-nat\" and \"as CIDR\" may follow")
	flags.StringVar(&setup.ExitNode, "exit-node", "", "`name` of the exit node to use, or auto")
	flags.Var(listed(&setup.Exposed, parseExposure), "expose", "`list` of ports to expose in userspace mode, each as \"tunneld expose\" takes it")
	flags.BoolVar(&config.Ephemeral, "ephemeral", false, "leave the session when stopped, and keep nothing in the state folder")
}

type secretReader = func(context.Context) (string, error)

func (a *app) secretFile(what string, read func(context.Context, string) (string, error)) func(string) (secretReader, error) {
	return func(path string) (secretReader, error) {
		if path == "" || path == "-" {
			return nil, fmt.Errorf("want the path of a file, since the daemon may read the %s several times", what)
		}
		if isSecret(filepath.Base(path)) { // which the log and every user's `status` would show
			return nil, fmt.Errorf("this is the %s itself; put it in a file, and give that file's path", what)
		}
		return func(ctx context.Context) (string, error) { return read(ctx, path) }, nil
	}
}

var jsonWebToken = regexp.MustCompile(`^eyJ[\w-]+\.[\w-]+\.[\w-]+$`)

func isSecret(text string) bool {
	_, err := invite.Parse(text)
	return err == nil || jsonWebToken.MatchString(text)
}

// readInviteFile allows for line breaks, as in a pasted invite.
func (a *app) readInviteFile(ctx context.Context, path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", fmt.Errorf("cannot read the invite: %w", err)
	}
	defer f.Close()
	switch text, err := readPasted(ctx, f); {
	case errors.Is(err, errTooLarge):
		return "", fmt.Errorf("%s has more than %d bytes, which is no invite", path, maxPasted)
	case err == nil && strings.TrimSpace(text) == "":
		return "", fmt.Errorf("the invite's file %s is empty", path)
	default:
		return text, err
	}
}

// useCredentials falls back on systemd's, for the files that nothing has named. In place of
// one that is missing, the unit gives a line break.
func (a *app) useCredentials(flags *pflag.FlagSet) (err error) {
	dir := a.getenv("CREDENTIALS_DIRECTORY")
	for _, what := range []string{"invite", "token"} {
		path := filepath.Join(dir, a.instance.service()+"."+what)
		if info, missing := os.Stat(path); dir != "" && !flags.Changed(what+"-file") && missing == nil && info.Size() > 1 {
			err = errors.Join(err, flags.Set(what+"-file", path))
		}
	}
	return err
}

func (a *app) checkSetup(setup daemon.Setup) error {
	switch {
	case setup.Token != nil && setup.Invite == nil:
		return errors.New("token-file needs invite-file, with the invite that `tunneld sso trust` printed")
	case len(setup.Exposed) > 0 && !a.userspace:
		return errors.New("expose is for userspace mode; with an interface, members reach every port that the policy allows")
	}
	for i, e := range setup.Exposed {
		for _, other := range setup.Exposed[:i] {
			if other.Port == e.Port && other.UDP == e.UDP && other != e {
				return fmt.Errorf("expose leads port %d to both %d and %d; keep one", e.Port, other.LocalPort, e.LocalPort)
			}
		}
	}
	return nil
}

// parseOffer reads the words of a "routes offer" for one route. The options need no dashes.
func parseOffer(text string) (req api.RouteRequest, err error) {
	words := strings.Fields(strings.ReplaceAll(text, "=", " "))
	if len(words) == 0 {
		return req, errors.New("want a network such as 192.168.1.0/24, or exit")
	}
	route, err := api.ParseDestination(words[0])
	for rest := words[1:]; err == nil && len(rest) > 0; rest = rest[1:] {
		switch option := strings.ToLower(strings.TrimPrefix(rest[0], "--")); {
		case route.Exit:
			err = errors.New("exit takes no options; part several routes by commas")
		case option == "no-nat":
			req.NoNAT = true
		case option == "as" && len(rest) > 1:
			rest = rest[1:]
			req.As, err = parseAlias(rest[0])
		default:
			err = fmt.Errorf("%.40q is neither \"no-nat\" nor \"as CIDR\"; part several routes by commas", rest[0])
		}
	}
	req.Routes = []api.Destination{route}
	return req, err
}

// ephemeralDir stands in for the state folder of an ephemeral daemon. It is beside the socket,
// which is the one place that a daemon must be able to write, and is usually in memory.
func (a *app) ephemeralDir() string { return a.socket + ".state" }

// interrupted reports whether it was SIGINT that ended the program's context.
func interrupted(ctx context.Context) bool {
	return strings.HasPrefix(fmt.Sprint(context.Cause(ctx)), os.Interrupt.String())
}

func explainReadOnly(err error) error {
	if !errors.Is(err, syscall.EROFS) {
		return err
	}
	return fmt.Errorf("%w; with no disk, use --ephemeral and a socket in memory, such as TUNNELD_SOCKET=/dev/shm/tunneld.sock", err)
}
