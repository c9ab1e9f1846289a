//go:build linux

package lab

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
)

// inUserNamespace is set in the environment of a program that Main ran again.
const inUserNamespace = "TUNNELD_LAB_USERNS"

// Set by Main.
var (
	scratch     string // holds every lab's files, and the programs built
	errUnusable = errors.New("the program was not started through lab.Main")
)

// Keep the main thread for the main goroutine. Host.Do discards the threads that
// it uses, which Go cannot do with that one.
func init() { runtime.LockOSThread() }

// Main runs a program or a package's tests that make labs, and exits with the
// status that run returns. Without the privilege to make namespaces, it runs the
// program again as root of a user namespace.
func Main(run func() int) {
	os.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin:/sbin")
	if errUnusable = tryNamespaces(&syscall.SysProcAttr{}); errUnusable == nil {
		errUnusable = checkTools()
	} else if os.Getenv(inUserNamespace) == "" && tryNamespaces(asRoot()) == nil {
		os.Exit(runAgainAsRoot())
	}

	var err error
	if scratch, err = os.MkdirTemp("", "lab"); err == nil {
		err = os.Chmod(scratch, 0o755) // tests run commands as other users too
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "lab:", err)
		os.Exit(1)
	}
	exit := func(status int) {
		os.RemoveAll(scratch)
		os.Exit(status)
	}
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	go func() { exit(128 + int((<-stop).(syscall.Signal))) }()
	exit(run())
}

func asRoot() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
	}
}

// tryNamespaces configures a new network namespace, since some systems let any
// user make one and then deny every capability in it.
func tryNamespaces(attr *syscall.SysProcAttr) error {
	cmd := exec.Command("ip", "link", "set", "lo", "up")
	attr.Cloneflags |= hostNamespaces
	cmd.SysProcAttr = attr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("cannot set up a network namespace (%w): run `make test` as root", err)
	}
	return nil
}

func checkTools() error {
	if _, err := exec.LookPath("nft"); err != nil {
		return fmt.Errorf("%w: `make test` installs it", err)
	}
	clone, err := os.OpenFile("/dev/net/tun", os.O_RDWR, 0)
	if err != nil {
		return fmt.Errorf("%w: run as root, on a kernel with the TUN driver", err)
	}
	return clone.Close()
}

func runAgainAsRoot() int {
	cmd := exec.Command("/proc/self/exe")
	cmd.Args = os.Args
	cmd.Env = append(os.Environ(), inUserNamespace+"=1")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.SysProcAttr = asRoot()
	cmd.SysProcAttr.Pdeathsig = syscall.SIGTERM
	if err := cmd.Run(); cmd.ProcessState == nil {
		fmt.Fprintln(os.Stderr, "lab:", err)
		return 1
	}
	return cmd.ProcessState.ExitCode()
}

// HasOtherUsers reports whether commands can run as users other than root,
// which they cannot in a user namespace.
func HasOtherUsers() bool { return os.Getenv(inUserNamespace) == "" }
