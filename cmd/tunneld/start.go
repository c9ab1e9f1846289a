package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"tunneld/internal/api"
)

const (
	logName    = "daemon.log"
	startLimit = 15 * time.Second
	// maxLastWords is how much of a failed daemon's log is searched for its error.
	maxLastWords = 64 << 10
)

// startDaemon starts a daemon that outlives this command, and waits until it answers.
func (a *app) startDaemon(ctx context.Context) error {
	a.noteChange(true)
	if !a.userspace && a.hasUnit(ctx) {
		return a.startUnit(ctx)
	}
	log, err := openLog(a.stateDir)
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("no daemon is running, and there is no permission to start one (%w); run this command with sudo", err)
	}
	if err != nil {
		return fmt.Errorf("cannot start the daemon: %w", err)
	}
	defer log.Close()
	logStart, err := log.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	child, err := a.spawn(log)
	if err != nil {
		return fmt.Errorf("cannot start the daemon: %w", err)
	}
	exited := make(chan error, 1)
	go func() { exited <- child.Wait() }()

	if err := a.awaitDaemon(ctx, exited); err != nil {
		if ctx.Err() == nil {
			err = lastWords(io.NewSectionReader(log, logStart, maxLastWords), err)
		}
		return fmt.Errorf("the daemon did not start: %w (its log is %s)", err, log.Name())
	}
	return nil
}

func openLog(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	return os.OpenFile(filepath.Join(dir, logName), os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
}

func (a *app) spawn(log *os.File) (*exec.Cmd, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	child := exec.Command(self, "daemon", "--socket", a.socket, "--state-dir", a.stateDir)
	if a.instance != "" {
		child.Args = append(child.Args, "--instance", string(a.instance))
	}
	if a.userspace {
		child.Args = append(child.Args, "--userspace")
	}
	child.Stdout, child.Stderr = log, log
	child.SysProcAttr = detached()
	if filepath.IsAbs(a.socket) && filepath.IsAbs(a.stateDir) {
		child.Dir = "/" // keep no file system busy
	}
	return child, child.Start()
}

// awaitDaemon takes an answer from any daemon: ours exits if another "up" was quicker.
func (a *app) awaitDaemon(ctx context.Context, exited <-chan error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, startLimit, fmt.Errorf("no answer in %s", roughly(startLimit)))
	defer cancel()
	for {
		var gone error
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case err := <-exited:
			gone = cmp.Or(err, errors.New("it was stopped"))
		case <-time.After(5 * time.Millisecond):
		}
		if _, err := api.GetStatus.Call(ctx, a.client(), api.None{}); err == nil {
			return nil
		}
		if gone != nil {
			return gone
		}
	}
}

// lastWords returns the error with which a daemon ended its log, or else otherwise.
func lastWords(log io.Reader, otherwise error) error {
	data, _ := io.ReadAll(log)
	for line := range strings.Lines(string(data)) {
		if words, ok := strings.CutPrefix(line, errorPrefix); ok {
			otherwise = errors.New(strings.TrimSpace(words))
		}
	}
	return otherwise
}
