//go:build linux

package e2e

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"tunneld/internal/api"
	"tunneld/internal/testing/lab"
)

// enableUfw runs Debian's ufw on a host that has been given withDebian. Its backend is "nft" or "legacy".
func enableUfw(h *lab.Host, backend string) {
	h.Env = append(h.Env, "PATH=/run/bin:"+os.Getenv("PATH"), "PYTHONPATH=/run/python")
	h.Run("sh", "-ec", `
		mkdir -p /run/bin /run/python /run/ufw /etc/default /etc/ufw/applications.d
		cd /run/debian
		for program in iptables ip6tables; do for part in '' -restore -save; do
			ln -s "$(command -v "xtables-$0-multi")" /run/bin/$program$part
		done; done
		cp -r usr/lib/python3/dist-packages/ufw /run/python
		sed -i -e 's|^state_dir = .*|state_dir = "/run/ufw"|' -e 's|^iptables_dir = .*|iptables_dir = "/run/bin"|' \
			-e 's|^do_checks = .*|do_checks = False|' /run/python/ufw/common.py
		for script in $(find . -name 'ufw-init*'); do
			sed -E -e 's|(/usr)?/lib/ufw|/run/ufw|g' -e 's|^PATH="|&/run/bin:|' "$script" >"/run/ufw/${script##*/}"
		done
		chmod +x /run/ufw/*
		cp usr/sbin/ufw /run/bin
		cp usr/share/ufw/iptables/*.rules usr/share/ufw/ufw.conf /etc/ufw
		sed '/^IPT_SYSCTL=/d' etc/default/ufw >/etc/default/ufw
		printf 'tcp 6 TCP\nudp 17 UDP\nipv6-icmp 58 IPv6-ICMP\n' >/etc/protocols
		ufw logging off
		ufw --force enable`, backend)
}

var closedPort = regexp.MustCompile(`(UDP|TCP) port \d+`)

func TestDoctorOpensClosedPorts(t *testing.T) {
	iptables := func(program string) func(*lab.Host) {
		return func(h *lab.Host) {
			h.Run("sh", "-ec", `
				$0 -N services
				$0 -A services -p udp -m multiport --dports 53,6109:6111 -m comment --comment 'not -j DROP' -j ACCEPT
				$0 -A services -s 192.0.2.0/24 -j ACCEPT
				$0 -A INPUT -i lo -j ACCEPT
				$0 -A INPUT -m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT
				$0 -A INPUT -p tcp --dport 22 -j ACCEPT
				$0 -A INPUT -j services
				$0 -A INPUT -j REJECT`, program)
		}
	}
	every := []string{"UDP port 6107", "UDP port 6108", "TCP port 6108", "UDP port 6109", "UDP port 6110"}
	for name, c := range map[string]struct {
		start  func(*lab.Host)
		tool   string
		closed []string
	}{
		"ufw":             {func(h *lab.Host) { enableUfw(h, "nft") }, "ufw", every},
		"ufw on legacy":   {func(h *lab.Host) { enableUfw(h, "legacy") }, "ufw", every},
		"iptables-nft":    {iptables("iptables-nft"), "iptables", every[:3]},
		"iptables-legacy": {iptables("iptables-legacy"), "iptables-legacy", every[:3]},
		"nft": {func(h *lab.Host) {
			h.Nft(`table inet host {
				chain public { udp dport { 53, 6109-6111 } accept; tcp dport { 22, 80 } accept; ip saddr 192.0.2.0/24 accept; }
				chain input {
					type filter hook input priority 0; policy drop;
					ct state vmap { established: accept, related: accept, invalid: drop }
					iif lo accept; iifname "docker*" accept; meta l4proto { icmp, icmpv6 } accept; iifname "eth0" goto public
				}
			}`)
		}, "nft", every[:3]},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t)
			h := l.Host("server", lab.Public)
			withDebian(t)(h)
			c.start(h)
			session := h.Boot().HostSession()
			host := session.Host
			host.Tunneld("guest", "add", "phone").Must()
			awaitNotice(l, host, "UDP port 6108")

			var closed []string
			for _, f := range doctorFindings(t, host) {
				if f.Topic == api.TopicFirewall {
					closed = append(closed, closedPort.FindString(f.Text))
				}
				if _, fix, ok := strings.Cut(f.Fix, "un: sudo "); ok {
					assert.Equal(t, c.tool, strings.Fields(fix)[0])
					h.Run("sh", "-ec", strings.Replace(fix, "iptables ", "iptables-nft ", 1))
				}
			}
			assert.ElementsMatch(t, c.closed, closed)

			a := session.Join(l.Host("a", lab.Random))
			assert.Equal(t, a.Self.IPv4, seenFrom(t, a.Host, h.Listen(8000), host.Self.IPv4))
			assert.Contains(t, examine(t, a.Host, 0)[api.TopicNAT].Text, "random port")
			host.Restart() // or it would reuse its findings
			findings := examine(t, h, 0)
			assert.NotContains(t, findings, api.TopicFirewall)
			assert.NotContains(t, findings, api.TopicRoutes)
		})
	}
}

func TestRouterBesideIptablesLegacy(t *testing.T) {
	o := newOffice(t)
	o.route(o.gate, o.a, officeLAN)
	o.gate.Run("iptables-legacy", "-P", "FORWARD", "DROP")
	assert.False(t, o.a.Ping(officeAddr))
	_, fix, _ := strings.Cut(examine(t, o.gate.Host, 1)[api.TopicRoutes].Fix, "Run: ")
	o.gate.Run("sh", "-ec", strings.ReplaceAll(fix, "sudo ", ""))
	o.a.AwaitPing(officeAddr)
	assert.Empty(t, lab.JSON[api.Routing](o.gate.Host, "routes").Notices)
}
