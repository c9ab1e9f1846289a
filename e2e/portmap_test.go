//go:build linux

package e2e

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
	"tunneld/internal/testing/lab"
)

// mappedAddr is a mapping router's outside address. miniupnpd refuses every
// reserved range, the lab's included; this one too exists only inside the lab.
var mappedAddr = netip.MustParseAddr("11.0.0.2")

// What a router drops, so that it speaks one protocol alone.
const (
	onlyPCP    = "udp dport 1900 drop; udp dport 5351 @th,64,8 0 drop"
	onlyNATPMP = "udp dport 1900 drop; udp dport 5351 @th,64,8 2 drop"
	onlyUPnP   = "udp dport 5351 drop"
)

// A mappingRouter is a random NAT that runs miniupnpd.
type mappingRouter struct {
	*lab.Router
	config string
	daemon *lab.Process
}

func newMappingRouter(t *testing.T, l *lab.Lab, drops, settings string) *mappingRouter {
	t.Helper()
	r := &mappingRouter{Router: l.Router("router", lab.Random), config: filepath.Join(t.TempDir(), "miniupnpd.conf")}
	m := r.Machine
	m.IP("addr add %s/32 dev eth0", mappedAddr)
	l.Core.IP("route add %s via %s", mappedAddr, m.Addr)
	m.Nft(`insert rule ip nat out oifname "eth0" snat to %s fully-random`, mappedAddr)
	m.Nft(`table inet upnp {
		chain passes {}
		chain mapped {}
		chain sources {}
		chain in { type nat hook prerouting priority -101; jump mapped; }
		chain input { type filter hook input priority 0; %s; }
	}`, drops)
	require.NoError(t, os.WriteFile(r.config, fmt.Appendf(nil, `ext_ifname=eth0
ext_ip=%s
listening_ip=lan
enable_natpmp=yes
enable_upnp=yes
secure_mode=yes
uuid=00000000-0000-0000-0000-000000006107
upnp_table_name=upnp
upnp_nat_table_name=upnp
upnp_forward_chain=passes
upnp_nat_chain=mapped
upnp_nat_postrouting_chain=sources
%s
`, mappedAddr, settings), 0o600))
	return r
}

// start needs a host on the LAN, without which the bridge is down.
func (r *mappingRouter) start() {
	r.daemon = r.Machine.Command("miniupnpd", "-d", "-f", r.config).Start()
	r.daemon.Await("miniupnpd to listen", func() bool { return strings.Contains(r.Machine.Run("ss", "-uln"), ":5351") })
}

func (r *mappingRouter) join(session *lab.Session, name string, flags ...string) *lab.Node {
	h := r.Host(name)
	if r.daemon == nil {
		r.start()
	}
	return session.Join(h, flags...)
}

func (r *mappingRouter) forwards(n *lab.Node) bool {
	return strings.Contains(r.Machine.Run("nft", "list", "chain", "inet", "upnp", "mapped"), n.Addr.String())
}

func TestPortMappingJoinsRandomNATs(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ name, protocol, drops, settings string }{
		{"PCP", "PCP", onlyPCP, ""},
		{"NAT-PMP", "NAT-PMP", onlyNATPMP, ""},
		{"IGD1", "UPnP", onlyUPnP, "force_igd_desc_v1=yes"},
		{"IGD2", "UPnP", onlyUPnP, ""},
		{"multicast", "UPnP", onlyUPnP + "; ip daddr != 239.255.255.250 udp dport 1900 drop", ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			l := newLab(t)
			session, router := hostOnServer(l), newMappingRouter(t, l, c.drops, c.settings)
			a, b := router.join(session, "a"), session.Join(l.Host("b", lab.Random))
			l.Await("a direct path", func() bool { return b.Ping(a.Self.IPv4) && b.Peer(a).Path == api.PathDirect })
			assert.Equal(t, "11.0.0.2:6107", b.Peer(a).Endpoint)
			assert.Contains(t, examine(t, a.Host, 0)[api.TopicPortMapping].Text, "11.0.0.2:6107 to this machine, by "+c.protocol)

			neighbour := router.join(session, "neighbour") // finds the outside port taken
			l.Await("a second mapping", func() bool { return router.forwards(neighbour) })
			l.Cut(session.Host.Host, b.Host)
			b.AwaitPing(a.Self.IPv4)

			neighbour.Daemon.Stop()
			assert.False(t, router.forwards(neighbour), "stopping left the mapping")
			assert.True(t, router.forwards(a))
			a.Tunneld("down").Must()
			assert.False(t, router.forwards(a), "down left the mapping")
		})
	}
}

func TestPortMappingOutlivesRestarts(t *testing.T) {
	l := newLab(t)
	router := newMappingRouter(t, l, onlyPCP, "")
	a := router.join(hostOnServer(l), "a")
	l.Await("the mapping", func() bool { return router.forwards(a) })
	a.Restart()
	assert.Contains(t, examine(t, a.Host, 0)[api.TopicPortMapping].Text, "11.0.0.2:6107")
}

func TestNoPortMap(t *testing.T) {
	l := newLab(t)
	router := newMappingRouter(t, l, onlyPCP, "")
	a := router.join(hostOnServer(l), "a", "--no-portmap", "--no-spray")
	findings := examine(t, a.Host, 0)
	assert.Contains(t, findings[api.TopicPortMapping].Text, "--no-portmap")
	assert.Contains(t, findings[api.TopicNAT].Text, "--no-spray")
	assert.False(t, router.forwards(a))
}
