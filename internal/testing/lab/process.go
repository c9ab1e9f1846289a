//go:build linux

package lab

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// commandLimit is how long a command may run in the foreground.
const commandLimit = 2 * Patience

// A Command is a program about to run on a host.
type Command struct {
	host  *Host
	cmd   *exec.Cmd
	limit time.Duration
}

// A Result is what a command printed, and its exit status.
type Result struct {
	Stdout, Stderr string
	Status         int
}

// Command prepares a program to run on the host.
func (h *Host) Command(name string, args ...string) *Command {
	cmd := exec.Command(name, args...)
	cmd.Dir, cmd.Env = h.Dir, h.Env
	cmd.WaitDelay = time.Second // a child left behind may hold the output open
	return &Command{h, cmd, commandLimit}
}

// Run runs a program that must succeed, and returns its standard output.
func (h *Host) Run(name string, args ...string) string {
	h.lab.t.Helper()
	return h.Command(name, args...).Must()
}

func (c *Command) String() string {
	const longestWord = 40
	words := []string{c.host.Name + "$", filepath.Base(c.cmd.Path)}
	for _, word := range c.cmd.Args[1:] {
		if len(word) > longestWord {
			word = word[:longestWord] + "..."
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

// Input gives the command its standard input.
func (c *Command) Input(text string) *Command {
	c.cmd.Stdin = strings.NewReader(text)
	return c
}

// Within gives the command another limit on its time in the foreground.
func (c *Command) Within(limit time.Duration) *Command {
	c.limit = limit
	return c
}

// AsNobody makes the command run without privileges. See HasOtherUsers.
func (c *Command) AsNobody() *Command {
	const nobody = 65534
	c.cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	return c
}

// Try runs the command to its end, whatever its exit status.
func (c *Command) Try() Result {
	t := c.host.lab.t
	t.Helper()
	var stdout, stderr strings.Builder
	c.cmd.Stdout, c.cmd.Stderr = &stdout, &stderr
	c.host.Must(c.cmd.Start)
	limit := time.AfterFunc(c.limit, func() { _ = c.cmd.Process.Kill() })
	_ = c.cmd.Wait() // the status is in the Result
	if !limit.Stop() {
		t.Fatalf("%s: still running after %v\n%s%s", c, c.limit, &stdout, &stderr)
	}
	return Result{stdout.String(), stderr.String(), c.cmd.ProcessState.ExitCode()}
}

// Must runs a command that must succeed, and returns its standard output.
func (c *Command) Must() string {
	c.host.lab.t.Helper()
	result := c.Try()
	if result.Status != 0 {
		c.host.lab.t.Fatalf("%s: exit status %d\n%s%s", c, result.Status, result.Stdout, result.Stderr)
	}
	return result.Stdout
}

// A Process is a command that runs in the background until it is stopped or its
// lab ends. If the test fails, its log is printed.
type Process struct {
	command *Command
	log     string
	done    chan struct{}
}

// Start runs the command in the background.
func (c *Command) Start() *Process {
	h := c.host
	h.lab.t.Helper()
	log, err := os.CreateTemp(h.Dir, "*.log")
	check(h.lab.t, err)
	defer log.Close()
	c.cmd.Stdout, c.cmd.Stderr = log, log
	h.Must(c.cmd.Start)

	p := &Process{c, log.Name(), make(chan struct{})}
	h.processes = append(h.processes, p)
	go func() {
		defer close(p.done)
		_ = c.cmd.Wait() // Wait returns the status
	}()
	return p
}

func (p *Process) String() string { return p.command.String() }

// PID returns the process's id as seen from outside its host.
func (p *Process) PID() int { return p.command.cmd.Process.Pid }

// Log returns all that the process has printed.
func (p *Process) Log() string {
	text, err := os.ReadFile(p.log)
	if err != nil {
		return err.Error()
	}
	return string(text)
}

// Running reports whether the process has yet to exit.
func (p *Process) Running() bool {
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

// Await is [Lab.Await] that gives up as soon as the process exits.
func (p *Process) Await(what string, holds func() bool) {
	l := p.command.host.lab
	l.t.Helper()
	l.Await(what, func() bool {
		l.t.Helper()
		if !p.Running() {
			l.t.Fatalf("%s: exited during the wait for %s", p, what)
		}
		return holds()
	})
}

// AwaitSocket connects to a Unix socket of the host once the process serves it.
func (p *Process) AwaitSocket(path string) (conn net.Conn) {
	h := p.command.host
	h.lab.t.Helper()
	dial := func() (err error) {
		conn, err = net.Dial("unix", path)
		return err
	}
	p.Await(path, func() bool { return h.Do(dial) == nil })
	return conn
}

// Wait returns the exit status once there is one: -1 if a signal ended it.
func (p *Process) Wait() int {
	t := p.command.host.lab.t
	t.Helper()
	select {
	case <-p.done:
	case <-time.After(Patience):
		t.Fatalf("%s: still running after %v", p, Patience)
	}
	return p.command.cmd.ProcessState.ExitCode()
}

// Stop sends SIGTERM and returns the exit status.
func (p *Process) Stop() int {
	p.command.host.lab.t.Helper()
	return p.end(syscall.SIGTERM)
}

// Kill sends SIGKILL and waits for the process to go.
func (p *Process) Kill() {
	p.command.host.lab.t.Helper()
	p.end(syscall.SIGKILL)
}

func (p *Process) end(signal syscall.Signal) int {
	t := p.command.host.lab.t
	t.Helper()
	if err := p.command.cmd.Process.Signal(signal); err != nil {
		t.Fatalf("%s: %v", p, err)
	}
	return p.Wait()
}
