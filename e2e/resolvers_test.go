//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/lab"
)

// withDebian gives a host an /etc of its own, and the packages that
// scripts/unpack has fetched at /run/debian.
func withDebian(t *testing.T) func(*lab.Host) {
	t.Helper()
	root, err := filepath.Abs("../bin/debian")
	require.NoError(t, err)
	if _, err := os.Stat(root); err != nil {
		const advice = "run scripts/unpack on Debian to test against its resolvers"
		require.Empty(t, os.Getenv("CI"), advice)
		t.Skip(advice)
	}
	return func(h *lab.Host) {
		h.Run("sh", "-ec", `
			mkdir /run/etc /run/debian
			cp -L /etc/passwd /etc/group /etc/resolv.conf /run/etc
			cp -a /etc/alternatives /run/etc
			echo 'hosts: dns' >/run/etc/nsswitch.conf
			echo 0123456789abcdef0123456789abcdef >/run/etc/machine-id
			mount --bind /run/etc /etc
			mount --bind "$0" /run/debian`, root)
	}
}

func startResolved(h *lab.Host) {
	h.Command("sh", "-ec", `
		mkdir -p /run/dbus /run/systemd /etc/systemd
		echo systemd-resolve:x:996:996::/:/bin/false >>/etc/passwd
		printf '[Resolve]\nDNS=127.0.0.2\nDomains=lan\nLLMNR=no\nMulticastDNS=no\n' >/etc/systemd/resolved.conf
		ln -sf /run/systemd/resolve/stub-resolv.conf /etc/resolv.conf
		cat >/run/bus.conf`).Input(`<busconfig>
		<listen>unix:path=/run/dbus/system_bus_socket</listen>
		<policy context="default"><allow user="*"/><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/></policy>
		</busconfig>`).Must()
	h.Command("dbus-daemon", "--config-file=/run/bus.conf").Start().AwaitSocket("/run/dbus/system_bus_socket").Close()
	resolved := h.Command("sh", "-ec", `
		exec env LD_LIBRARY_PATH="$(echo /run/debian/usr/lib/*/systemd)" "$(find /run/debian -type f -name systemd-resolved -path '*/systemd/*')"`).Start()
	resolved.Await("systemd-resolved", func() bool { return lookUp(h, "printer") == printerAddr })
}

func installOpenresolv(h *lab.Host) {
	h.Run("sh", "-ec", `
		mkdir /run/bin /run/subscribers
		cp "$(find /run/debian -type f -name libc)" /run/subscribers
		sed 's|^LIBEXECDIR=.*|LIBEXECDIR=/run/subscribers|' "$(find /run/debian -type f -path '*sbin/resolvconf')" >/run/bin/resolvconf
		chmod +x /run/bin/resolvconf
		# The LAN's server stands in for one that is not on loopback.
		echo 'local_nameservers="127.0.0.1 127.1* ::1"' >/etc/resolvconf.conf
		printf 'search lan\nnameserver 127.0.0.2\n' | /run/bin/resolvconf -a eth0`)
	h.Env = append(h.Env, "PATH=/run/bin:"+os.Getenv("PATH"))
}

func TestNamesThroughTheMachinesManager(t *testing.T) {
	for name, manager := range map[string]func(*lab.Host){"resolved": startResolved, "openresolv": installOpenresolv} {
		t.Run(name, func(t *testing.T) {
			var before string
			l := newLab(t)
			session, a := lanMember(l, withDebian(t), manager, func(h *lab.Host) { before = readConf(h) })
			server := session.Host.Self.IPv4
			awaitName(l, a.Host, "server", server)
			assert.Contains(t, a.Run("getent", "hosts", server.String()), "server.tunnel.internal")
			assert.Equal(t, printerAddr, lookUp(a.Host, "printer"))
			assert.NotContains(t, readConf(a.Host), "# tunneld", "the file is the manager's")

			a.Daemon.Kill()
			assert.Equal(t, printerAddr, lookUp(a.Host, "www.example"))
			a.Restart()
			awaitName(l, a.Host, "server", server)
			a.Tunneld("down").Must()
			l.Await("the file to be as it was", func() bool { return readConf(a.Host) == before })
		})
	}
}

func TestLookupsGoThroughTheExitNode(t *testing.T) {
	for _, resolved := range []bool{false, true} {
		t.Run(map[bool]string{false: "file", true: "resolved"}[resolved], func(t *testing.T) {
			l := newLab(t)
			server, home, abroad := l.Host("server", lab.Public), l.Host("a", lab.Home), printerAddr.Next()
			meet := "--host-record=meet.example," + server.Addr.String()
			serveLAN(server, abroad, meet)
			lan := serveLAN(home, printerAddr, meet)
			session := server.Boot().HostSession("--advertise", "meet.example")
			if resolved {
				withDebian(t)(home)
				startResolved(home)
			}
			exit, a := session.Host, session.Join(home)
			exit.Tunneld("routes", "offer", "exit").Must()
			exit.Tunneld("routes", "approve", "server", "exit").Must()
			l.Await("the approval", func() bool { return a.Tunneld("exit-node", "server").Try().Status == 0 })
			awaitName(l, home, "www.example.", abroad)

			// The way to the exit starts with a lookup that cannot go through it.
			asked := strings.Count(lan.Log(), "meet.example")
			a.Restart()
			l.Await("the rendezvous's name to be looked up", func() bool { return strings.Count(lan.Log(), "meet.example") > asked })
			awaitName(l, home, "www.example.", abroad)

			exit.Daemon.Kill()
			home.Env = append(home.Env, "RES_OPTIONS=timeout:1 attempts:1")
			assert.Zero(t, lookUp(home, "secret.example."))
			assert.Equal(t, exit.Self.IPv4, lookUp(home, "server"))
			assert.NotContains(t, lan.Log(), "secret", "a lookup leaked")

			a.Tunneld("exit-node", "off").Must()
			awaitName(l, home, "www.example.", printerAddr)
			if resolved {
				return
			}

			a.Tunneld("exit-node", "server").Must()
			l.Await("the fallback to go", func() bool { return strings.Contains(readConf(home), "exclusive") })
			a.Daemon.Kill()
			assert.Zero(t, lookUp(home, "www.example."))
			a.Tunneld("down").Must()
			assert.Equal(t, lanConf, readConf(home))
			assert.NotContains(t, home.NetworkState(), "unreachable default")
		})
	}
}
