package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
)

// hasUnit reports whether systemd runs, and has a unit for the very daemon that
// the flags name. A masked unit counts: its owner wants no daemon.
func (a *app) hasUnit(ctx context.Context) bool {
	if a.socket != a.instance.socket() || a.stateDir != a.instance.stateDir() {
		return false
	}
	state, err := systemctl(ctx, "show", "--value", "--property=LoadState", a.instance.service())
	return err == nil && state != "" && state != "not-found"
}

// startUnit returns once the daemon answers. Enabling the unit brings the tunnel
// back after a reboot.
func (a *app) startUnit(ctx context.Context) error {
	unit := a.instance.service()
	if _, err := systemctl(ctx, "enable", "--now", unit); err != nil {
		return fmt.Errorf("the daemon did not start: %w (`journalctl -u %s` shows its log)", err, unit)
	}
	return nil
}

// systemctl returns the program's output, or its first complaint.
func systemctl(ctx context.Context, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, "systemctl", append([]string{"--quiet", "--no-ask-password"}, args...)...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if complaint, _, _ := strings.Cut(stderr.String(), "\n"); err != nil && complaint != "" {
		err = errors.New(strings.TrimSuffix(complaint, "."))
	}
	return strings.TrimSpace(string(out)), err
}
