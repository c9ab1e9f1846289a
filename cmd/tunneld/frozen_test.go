//go:build linux

package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"tunneld/internal/testing/compat"
	"tunneld/internal/testing/simnet"
	"tunneld/rendezvous"
)

func TestFrozenCommandLine(t *testing.T) {
	facts := compat.CommandLine(t, new(app).rootCommand())
	facts.Add("exit status: %d done, %d failed, %d wrong usage", exitDone, exitFailed, exitUsage)
	facts.Add("socket: %s", defaultSocket)
	facts.Add("state folder: %s", defaultStateDir)
	compat.Programs.Hold(t, "testdata/commands.txt", facts)
}

// TestFrozenFolder reads the files of a state folder that are the command line's own.
func TestFrozenFolder(t *testing.T) {
	t.Cleanup(func() { compat.State.Explain(t) })
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS("testdata/v1")))

	port, err := instance("work").port(dir, func(uint16) bool { return true })
	require.NoError(t, err)
	require.EqualValues(t, 6230, port)

	folder, err := openServerFolder(dir)
	require.NoError(t, err)
	defer folder.close()
	key, err := folder.key()
	require.NoError(t, err)
	server, err := rendezvous.Serve(rendezvous.ServerConfig{
		Key: key, Network: simnet.New(1).Host("server", simnet.Public), Port: rendezvous.DefaultPort, OtherPort: rendezvous.DefaultOtherPort,
	})
	require.NoError(t, err)
	defer server.Close()
	text, err := os.ReadFile(filepath.Join(dir, "locator"))
	require.NoError(t, err)
	handedOut, err := rendezvous.ParseLocator(string(text))
	require.NoError(t, err)
	require.Equal(t, handedOut, server.Locator("vpn.example"))
}
