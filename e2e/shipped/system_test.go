//go:build linux

package shipped

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"tunneld/internal/testing/lab"
)

// A system is a throwaway Debian that boots systemd, on the network of a lab's host.
// The checkout is at /src, and what was built at /built.
type system struct {
	host *lab.Host
	t    *testing.T
	// enter starts a command line that is to run inside.
	enter []string
}

// install gives a new machine its disk.
func (w *world) install(name string) *system {
	w.t.Helper()
	s := &system{host: w.atHome(name), t: w.t}
	s.host.Run("sh", "-ec", `
		mount -t proc proc /proc
		mkdir root upper work containers home
		mount -t overlay -o "lowerdir=$0,upperdir=upper,workdir=work" none root`, *systemDir)
	s.write("/etc/hostname", name)
	s.write("/etc/hosts", "127.0.0.1 localhost "+name+"\n")
	s.write("/etc/resolv.conf", "nameserver 127.0.0.1\n")
	return s
}

func (s *system) write(path, text string) {
	s.t.Helper()
	s.host.Command("install", "-Dm644", "/dev/stdin", "root"+path).Input(text).Must()
}

// boot starts the system, with further flags for systemd-nspawn.
func (s *system) boot(flags ...string) *system {
	s.t.Helper()
	machine := s.host.Command(source(s.t, "packaging/boot"), slices.Concat([]string{
		filepath.Join(s.host.Dir, "root"), "--machine=" + s.host.Name, "--network-namespace-path=/proc/1/ns/net",
		"--capability=CAP_NET_ADMIN",
		"--bind-ro=" + source(s.t, ".") + ":/src", "--bind-ro=" + *builtDir + ":/built",
		// Containers' layers cannot lie on an overlay.
		"--bind=" + filepath.Join(s.host.Dir, "containers") + ":/var/lib/containers",
		"--bind=" + filepath.Join(s.host.Dir, "home") + ":/home",
	}, flags)...).Start()
	s.t.Cleanup(func() {
		if s.t.Failed() && s.enter != nil {
			s.t.Log(s.command("journalctl --lines=10 --priority=warning; journalctl --lines=30 --unit=tunneld").Try().Stdout)
		}
		machine.Stop()
	})

	var pid string
	machine.Await("systemd", func() bool {
		pid = strings.TrimSpace(s.host.Command("pgrep", "--oldest", "--exact", "systemd").Try().Stdout)
		return pid != ""
	})
	s.enter = []string{"nsenter", "--target", pid, "--all", "env", "-i", "HOME=/root", "LANG=C.UTF-8", "PATH=/usr/sbin:/usr/bin"}
	machine.Await("systemd to answer", func() bool { return s.command("systemctl show --property=Version").Try().Status == 0 })
	s.command("systemctl is-system-running --wait").Try() // some units fail in any container
	return s
}

// user adds an ordinary user, and returns the system as that user sees it after logging in.
func (s *system) user() *system {
	s.t.Helper()
	s.run("useradd --create-home --uid 1500 user && install -d -m700 -o user /run/user/1500")
	return &system{s.host, s.t, slices.Concat(s.enter, []string{
		"setpriv", "--reuid=user", "--regid=user", "--init-groups", "env", "--chdir=/home/user",
		"HOME=/home/user", "USER=user", "XDG_RUNTIME_DIR=/run/user/1500",
	})}
}

// command prepares a shell script to run inside.
func (s *system) command(script string) *lab.Command {
	return s.host.Command(s.enter[0], slices.Concat(s.enter[1:], []string{"sh", "-ec", script})...).Within(slow)
}

func (s *system) run(script string) string {
	s.t.Helper()
	return s.command(script).Must()
}

// documented returns the nth block of shell commands under a heading of the docs.
func documented(t *testing.T, page, heading string, n int) string {
	t.Helper()
	text, err := os.ReadFile(source(t, "docs/"+page))
	require.NoError(t, err)
	_, section, _ := strings.Cut(string(text), "\n"+heading+"\n")
	blocks := strings.Split(section, "```sh\n")[1:]
	require.Greater(t, len(blocks), n, heading)
	block, _, _ := strings.Cut(blocks[n], "```")
	return block
}
