//go:build linux

package lab

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const hostNamespaces = unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWUTS | unix.CLONE_NEWPID

// A Host is one machine of a lab.
type Host struct {
	Name string
	// Dir is a scratch folder, in which the host's commands run.
	Dir string
	// Addr and Addr6 are the addresses of the host's uplink.
	Addr, Addr6 netip.Addr
	// Router is the NAT router in front of the host, or nil.
	Router *Router
	// Env is the environment of the host's commands.
	Env []string

	lab       *Lab
	release   Release
	through   []string // stands for the binary, if set
	site      site
	pid       int    // of the first process, which keeps the namespaces alive
	network   string // the namespace of another host, if it shares that
	processes []*Process
}

// Machine makes a host that is plugged into nothing.
func (l *Lab) Machine(name string) *Host {
	l.t.Helper()
	dir := filepath.Join(l.dir, name)
	check(l.t, os.Mkdir(dir, 0o755))
	h := &Host{Name: name, Dir: dir, lab: l, Env: []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + dir, "TUNNELD_STATE_DIR=" + filepath.Join(dir, "state"),
	}}
	h.powerOn()
	h.Must(h.isolate)
	h.Sysctl("ipv4/ip_forward", "0")
	for _, scope := range []string{"all", "default"} {
		h.Sysctl("ipv4/conf/"+scope+"/rp_filter", "0")
		if l.options.IPv6 {
			h.Sysctl("ipv6/conf/"+scope+"/accept_dad", "0")
		}
	}
	h.IP("link set lo up")
	return h
}

// powerOn starts the host's first process, which reads a pipe until we close it
// or die. The kernel then kills the rest of its PID namespace, even daemons
// that have detached.
func (h *Host) powerOn() {
	t := h.lab.t
	t.Helper()
	first := exec.Command("cat")
	first.SysProcAttr = &syscall.SysProcAttr{Cloneflags: hostNamespaces}
	power, err := first.StdinPipe()
	check(t, err)
	check(t, first.Start())
	h.pid = first.Process.Pid
	t.Cleanup(func() {
		if t.Failed() {
			for _, p := range h.processes {
				t.Logf("--- %s\n%s", p, p.Log())
			}
		}
		power.Close()
		_ = first.Wait() // its status says nothing about the test
	})
}

// isolate gives the host its own name, /run and /etc/resolv.conf.
func (h *Host) isolate() error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("make mounts private: %w", err)
	}
	resolver, err := filepath.EvalSymlinks("/etc/resolv.conf")
	if err != nil {
		return err
	}
	if err := unix.Mount("tmpfs", "/run", "tmpfs", 0, "mode=755"); err != nil {
		return fmt.Errorf("mount /run: %w", err)
	}
	content := []byte("nameserver 127.0.0.1\n")
	if strings.HasPrefix(resolver, "/run/") {
		err = errors.Join(os.MkdirAll(filepath.Dir(resolver), 0o755), os.WriteFile(resolver, content, 0o644))
	} else {
		own := filepath.Join(h.Dir, "resolv.conf")
		err = errors.Join(os.WriteFile(own, content, 0o644), unix.Mount(own, resolver, "", unix.MS_BIND, ""))
	}
	return errors.Join(err, unix.Sethostname([]byte(h.Name)))
}

// Do calls f on a thread inside the host, and returns its error. The sockets,
// files and processes that f opens are the host's, and stay so when used
// elsewhere. Goroutines that f starts are outside the host. Any goroutine may
// call Do; f must not end its own, as a failed require would.
func (h *Host) Do(f func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread() // for good, so that the thread ends with f
		err := h.enter()
		if err == nil {
			err = f()
		}
		result <- err
	}()
	return <-result
}

// Must is Do that fails the test on an error.
func (h *Host) Must(f func() error) {
	h.lab.t.Helper()
	if err := h.Do(f); err != nil {
		h.lab.t.Fatalf("%s: %v", h.Name, err)
	}
}

func (h *Host) enter() error {
	// A thread cannot change its mounts while it shares a working directory.
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return os.NewSyscallError("unshare", err)
	}
	for _, kind := range []string{"net", "uts", "pid", "mnt"} {
		namespace, err := os.Open(h.namespace(kind))
		if err != nil {
			return err
		}
		err = unix.Setns(int(namespace.Fd()), 0)
		namespace.Close()
		if err != nil {
			return os.NewSyscallError("setns "+kind, err)
		}
	}
	return nil
}

func (h *Host) namespace(kind string) string {
	if kind == "net" && h.network != "" {
		return h.network
	}
	return fmt.Sprintf("/proc/%d/ns/%s", h.pid, kind)
}

// Sysctl sets a file below /proc/sys/net.
func (h *Host) Sysctl(name, value string) {
	h.lab.t.Helper()
	h.Must(func() error { return os.WriteFile("/proc/sys/net/"+name, []byte(value), 0) })
}

// IP formats commands for ip(8), one on each line, and runs them.
func (h *Host) IP(format string, args ...any) {
	h.lab.t.Helper()
	h.Command("ip", "-batch", "-").Input(fmt.Sprintf(format, args...) + "\n").Must()
}

// Nft formats a script for nft(8) and runs it.
func (h *Host) Nft(format string, args ...any) {
	h.lab.t.Helper()
	h.Command("nft", "-f", "-").Input(fmt.Sprintf(format, args...) + "\n").Must()
}

func (h *Host) forward() {
	h.lab.t.Helper()
	h.Sysctl("ipv4/ip_forward", "1")
	if h.lab.options.IPv6 {
		h.Sysctl("ipv6/conf/all/forwarding", "1")
	}
}

// NetworkState lists the host's links, addresses, routes and rules, to compare
// before and after. It leaves out what the kernel adds to a link in its own time.
func (h *Host) NetworkState() string {
	h.lab.t.Helper()
	return h.Run("sh", "-ec", `
		ip -brief link | cut -d' ' -f1
		ip -brief addr show scope global
		ip route show table all | grep -v -e fe80:: -e ff00:: | sed 's/ linkdown//'
		ip rule; ip -6 rule
		nft list ruleset`)
}
