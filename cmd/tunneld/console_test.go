package main

import (
	"io"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
	"tunneld/internal/feature/console"
)

func TestAFormNeitherStartsADaemonNorStandsInForOne(t *testing.T) {
	gone := api.Client{Socket: filepath.Join(t.TempDir(), "s"), For: "alice"}
	for _, line := range []string{"up", "down", "exit-node off"} {
		out := new(app).runForConsole(t.Context(), gone, append(strings.Fields(line), "--state-dir", t.TempDir()), "")
		assert.Contains(t, out.Stderr, "no daemon is running at", line)
	}
}

func TestTheConsoleNamesItsInstance(t *testing.T) {
	assert.Equal(t, "sudo tunneld --instance work", (&app{instance: "work"}).program())
}

func TestTheConsoleKeepsUpWithTheCommands(t *testing.T) {
	root := (&app{stdout: &printer{w: io.Discard}, stderr: &printer{w: io.Discard}}).rootCommand()
	forms := console.Flags()
	for command, flags := range forms {
		cmd, rest, err := root.Find(strings.Fields(command))
		require.NoError(t, err)
		require.Empty(t, rest, command)
		for _, name := range flags {
			assert.NotNil(t, cmd.Flags().Lookup(name), "%s --%s", command, name)
		}
	}

	check := func(cmd *cobra.Command) {
		command := strings.TrimPrefix(cmd.CommandPath(), "tunneld ")
		require.Contains(t, forms, command)
		cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
			assert.True(t, slices.Contains(forms[command], f.Name) || slices.Contains([]string{"qr", "cert", "key"}, f.Name), "no form has %s --%s", command, f.Name)
		})
	}
	for _, group := range root.Commands() {
		if !slices.Contains([]string{"members", "invite", "guest", "users", "sso", "portal", "admins", "routes", "dns", "servers"}, group.Name()) {
			continue
		}
		for _, cmd := range group.Commands() {
			if cmd.Name() != "list" {
				check(cmd)
			}
		}
		if group.Name() == "invite" {
			check(group)
		}
	}
}
