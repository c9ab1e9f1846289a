//go:build unix

package main

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/api"
)

// changing has arguments for each command that can change the machine or the session.
var changing = map[string]string{
	"admins add": "a", "admins remove": "a", "admins silence": "7d",
	"backup": "new.backup", "restore": "old.backup", "recovery-key create": "new.key", "recovery-key use": "old.key",
	"up": "", "down": "", "leave": "", "login": "", "level": "2", "connect": "a 192.0.2.1:6107", "set": "--dns=false",
	"dns add": "wiki a", "dns forward": "example.com 192.0.2.1", "dns remove": "wiki", "dns domain": "example.com",
	"console": "", "console stop": "", "portal on": "https://vpn.example.com --proxy", "portal off": "",
	"exit-node": "a", "expose": "80", "expose remove": "80", "guest add": "a", "invite": "", "invite revoke": "abcdefgh",
	"members address": "a 10.20.0.9", "members approve": "a", "members expire": "a 7d", "members remove": "a",
	"members rename": "a b", "members tag": "a web", "users allow": "a@example.com", "users remove": "a@example.com",
	"policy set": "policy.toml", "policy clear": "", "servers add": "LOCATOR", "servers remove": "a",
	"relays add": "a", "relays remove": "a",
	"routes offer": "exit", "routes withdraw": "exit", "routes approve": "a exit", "routes revoke": "a exit",
	"routes ignore": "10.1.0.0/16", "routes use": "10.1.0.0/16 via a", "routes reset": "10.1.0.0/16",
	"sso set": "--issuer https://id.example.com --client-id a --allow *@example.com", "sso off": "",
	"sso trust": "--issuer https://id.example.com --audience a --claim sub=a --tag ci",
}

// notChanging lists the commands that only read, carry data or run a service.
var notChanging = []string{
	"admins", "daemon", "dns", "doctor", "events", "expose list", "flows", "forward", "guest", "invite list", "log", "members", "nc",
	"ping", "policy", "policy check", "policy diff", "policy explain", "policy show", "policy who", "portal", "receive", "recovery-key",
	"relays", "rendezvous", "routes", "send", "servers", "sso", "status", "users", "version", "whois",
}

func commandNames(cmd *cobra.Command) (names []string) {
	for _, sub := range cmd.Commands() {
		names = slices.Concat(names, []string{strings.TrimPrefix(sub.CommandPath(), "tunneld ")}, commandNames(sub))
	}
	return names
}

func TestEveryCommandThatChangesSomethingSaysSo(t *testing.T) {
	backup, err := os.ReadFile("../../internal/daemon/testdata/v1/backup")
	require.NoError(t, err)
	locator, err := os.ReadFile("testdata/v1/locator")
	require.NoError(t, err)
	t.Chdir(t.TempDir())
	for name, data := range map[string][]byte{
		"old.backup": backup, "old.key": formatRecoveryKey(identity.NewKey(), identity.Session{}), "policy.toml": []byte("# nothing\n"),
	} {
		require.NoError(t, os.WriteFile(name, data, 0o600))
	}
	s := newShell(t)
	listener, err := net.Listen("unix", s.env["TUNNELD_SOCKET"])
	require.NoError(t, err)
	defer listener.Close()
	go http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, call *http.Request) { //nolint:errcheck // it ends with the listener
		if call.Method == http.MethodPost {
			w.Header().Set("Tunneld-Changed", "true")
		}
		_ = json.NewEncoder(w).Encode(map[string][]byte{"gateway_key": make([]byte, 32)}) // all that any command insists on
	}))

	for _, name := range commandNames(new(app).rootCommand()) {
		args, changes := changing[name]
		if !changes {
			assert.Contains(t, notChanging, name, "add the command to changing or to notChanging")
			continue
		}
		got := s.run(strings.Fields(name + " --json " + strings.Replace(args, "LOCATOR", string(locator), 1))...)
		var printed struct{ Changed bool }
		assert.NoError(t, json.Unmarshal([]byte(got.stdout), &printed), "%s: %s", name, got.stderr)
		assert.True(t, printed.Changed, "%s must print through report", name)
	}
	assert.NotContains(t, s.run("status", "--json").stdout, "changed")
}

func TestWaitingEndsWithTheReason(t *testing.T) {
	s := answering(t, api.CheckReady, func(api.None) (api.None, error) {
		return api.None{}, api.Errorf(api.CodeNotReady, "no network")
	})
	got := s.run("status", "--wait", "--timeout", "1ms")
	assert.Equal(t, exitFailed, got.exit)
	assert.Contains(t, got.stderr, "no network")
	assert.Contains(t, newShell(t).run("status", "--wait", "--timeout", "1ms").stderr, "not ready after")
	assert.Equal(t, exitUsage, s.run("status", "--timeout", "1s").exit)
}

func TestWaitingGivesUpOnAStuckDaemon(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	listener, err := api.Listen(s.env["TUNNELD_SOCKET"])
	require.NoError(t, err)
	api.CheckReady.Handle(listener, func(ctx context.Context, _ api.None) (api.None, error) {
		<-ctx.Done()
		return api.None{}, errors.New("the route's own time ran out")
	})
	served := make(chan error)
	go func() { served <- listener.Serve(t.Context()) }()
	t.Cleanup(func() { assert.NoError(t, errors.Join(<-served, listener.Close())) })
	assert.Regexp(t, "not ready after.*does not answer", s.run("status", "--wait", "--timeout", "1ms").stderr)
}
