//go:build linux

package main

import (
	"testing"

	"tunneld/internal/compat"
)

func TestFrozenCommandLine(t *testing.T) {
	facts := compat.CommandLine(t, new(app).rootCommand())
	facts.Add("exit status: %d done, %d failed, %d wrong usage", exitDone, exitFailed, exitUsage)
	facts.Add("socket: %s", defaultSocket)
	facts.Add("state folder: %s", defaultStateDir)
	compat.Programs.Hold(t, "testdata/commands.txt", facts)
}
