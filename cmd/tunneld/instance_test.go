package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestInstanceNames(t *testing.T) {
	for _, name := range []string{"work", "7", "home-lab-no"} {
		_, err := parseInstance(name)
		require.NoError(t, err, name)
	}
	for _, name := range []string{"", "Work", "../etc", "-x", "a b", "a*", "twelve-chars"} {
		_, err := parseInstance(name)
		require.Error(t, err, name)
	}
}

func TestInstancePaths(t *testing.T) {
	for _, c := range []struct {
		app              *app
		env              string
		socket, stateDir string
	}{
		{&app{}, "", defaultSocket, defaultStateDir},
		{&app{}, "env", "env", "env"},
		{&app{instance: "work"}, "env", "/run/tunneld@work/tunneld.sock", "/var/lib/tunneld@work"},
		{&app{instance: "work", socket: "flag"}, "env", "flag", "/var/lib/tunneld@work"},
	} {
		c.app.getenv = func(string) string { return c.env }
		c.app.locate()
		assert.Equal(t, c.socket, c.app.socket)
		assert.Equal(t, c.stateDir, c.app.stateDir)
	}
}

func TestInstancesKeepPortsOfTheirOwn(t *testing.T) {
	lib := t.TempDir()
	choose := func(i instance, isFree func(uint16) bool) (uint16, error) {
		return i.port(filepath.Join(lib, i.service()), isFree)
	}
	all, none := func(uint16) bool { return true }, func(uint16) bool { return false }

	first, err := choose("work", all)
	require.NoError(t, err)
	again, err := choose("work", none)
	require.NoError(t, err)
	assert.Equal(t, first, again)

	_, err = choose("home", func(p uint16) bool { return p-first < portsPerInstance })
	require.ErrorContains(t, err, "--port", "the only free block is a stopped instance's")
	second, err := choose("home", all)
	require.NoError(t, err)
	assert.NotEqual(t, first, second)

	require.NoError(t, os.WriteFile(filepath.Join(lib, "tunneld@home", portFileName), []byte("many"), 0o600))
	_, err = choose("home", all)
	require.ErrorContains(t, err, "holds no port")
}
