//go:build linux

package e2e

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
	"tunneld/internal/testing/lab"
)

var upDowns = flag.Int("up-downs", 20, "how many times TestUpAndDownLeakNothing goes down and up")

// lookupPort finds the ports of the daemon's name servers, by their tables' names.
var lookupPort = regexp.MustCompile(`tunneld_dns-\S+-(\d+)`)

// sortedState leaves out the order of things and the ports that the kernel
// picked, which a repair need not keep.
func sortedState(h *lab.Host) []string {
	state := kernelState(h) + h.Run("sh", "-c", "ip link show tunnel0 | grep -o 'mtu [0-9]*'") + readConf(h)
	for _, match := range lookupPort.FindAllStringSubmatch(state, -1) {
		state = regexp.MustCompile(`\b`+match[1]+`\b`).ReplaceAllString(state, "PORT")
	}
	return slices.Sorted(strings.Lines(state))
}

// whilePaused lets f finish its damage before the daemon can repair any of it.
func whilePaused(t *testing.T, n *lab.Node, f func()) {
	require.NoError(t, syscall.Kill(n.Daemon.PID(), syscall.SIGSTOP))
	f()
	require.NoError(t, syscall.Kill(n.Daemon.PID(), syscall.SIGCONT))
}

func TestMeddlingWithTheInterfaceIsUndone(t *testing.T) {
	o := newOffice(t)
	site := o.Host("site", lab.Public)
	web := site.Listen(80)
	o.route(o.gate, o.a, officeLAN)
	o.useExit(o.a)
	want := map[*lab.Node][]string{o.a: sortedState(o.a.Host), o.gate: sortedState(o.gate.Host)}

	for _, meddle := range []string{
		"ip link del tunnel0",
		"ip link set tunnel0 down",
		"ip link set tunnel0 mtu 1000", // which takes IPv6 off it
		"ip link set tunnel0 down; ip link set tunnel0 name other",
		"ip addr flush dev tunnel0",
		"ip route flush dev tunnel0; ip -6 route flush dev tunnel0",
		"ip route flush table all type unicast dev tunnel0",
		"ip rule del priority 6107 || true", // the gate has no rules
		"ip -6 rule del priority 6109 || true",
	} {
		for _, n := range []*lab.Node{o.a, o.gate} {
			whilePaused(t, n, func() { n.Run("sh", "-ec", meddle) })
			took := o.Await(n.Name+" to undo "+meddle, func() bool {
				return n.Command("ip", "link", "show", "tunnel0").Try().Status == 0 && slices.Equal(want[n], sortedState(n.Host))
			})
			t.Logf("%s: %s: %v", n.Name, meddle, took)
			o.a.AwaitPing(o.gate.Self.IPv6)
			o.a.AwaitPing(officeAddr)
			assert.Equal(t, o.gate.Public(), seenFrom(t, o.a.Host, web, site.Addr), meddle)
			awaitName(o.Lab, n.Host, "server", o.session.Host.Self.IPv4)
		}
	}
}

// systemd-resolved keeps its settings with the link, and so loses them with it.
func TestResolvedIsToldOfARepairedInterface(t *testing.T) {
	l := newLab(t)
	session, a := lanMember(l, withDebian(t), startResolved)
	for i, meddle := range []string{"link del tunnel0", "link set tunnel0 down", "addr flush dev tunnel0"} {
		a.IP("%s", meddle)
		a.AwaitPing(session.Host.Self.IPv4)
		name := fmt.Sprint("uncached-", i)
		session.Host.Tunneld("members", "rename", session.Host.Self.IPv4.String(), name).Must()
		awaitName(l, a.Host, name, session.Host.Self.IPv4)
	}
}

func TestAnInterfaceThatCannotBeMadeAgainIsReported(t *testing.T) {
	l := newLab(t)
	session := hostOnServer(l)
	a := session.Join(l.Host("a", lab.Home))
	whilePaused(t, a, func() { a.IP("link del tunnel0\nlink add tunnel0 type veth") })
	l.Await("status to say why", func() bool { return hasNotice(a, "already has a tunnel0") })
	a.IP("link del tunnel0")
	a.AwaitPing(session.Host.Self.IPv4)
}

func TestADaemonWaitsForTheNetworkAndForDNS(t *testing.T) {
	l := newLab(t)
	server, home := l.Host("server", lab.Public), l.Router("home", lab.Home)
	h := home.Host("a")
	names := serveLAN(h, server.Addr)
	session := server.Boot().HostSession("--advertise", "www.example")
	a := session.Join(h)
	a.Daemon.Stop()
	session.Host.Daemon.Stop()
	names.Stop()

	// Both come back elsewhere, so that only the name can bring them together.
	a.IP("link set eth0 down")
	server.IP("link set eth0 down")
	a.Restart()
	session.Host.Restart()
	assert.Equal(t, api.StateUp, a.Status().State)
	assert.Equal(t, api.StateUp, session.Host.Status().State)
	server.Move(nil)
	a.Move(l.Router("cafe", lab.Home))
	a.AwaitPing(server.Addr)
	assert.False(t, a.Ping(session.Host.Self.IPv4))

	serveLAN(h, server.Addr)
	t.Log("after DNS:", a.AwaitPing(session.Host.Self.IPv4))
}

// liveHeap returns the fewest megabytes that a collection in the log has left.
// The larger figures count the buffers of a node that was up at the time.
func liveHeap(t *testing.T, log string) int {
	var sizes []int
	for _, match := range regexp.MustCompile(`->(\d+) MB,`).FindAllStringSubmatch(log, -1) {
		size, _ := strconv.Atoi(match[1])
		sizes = append(sizes, size)
	}
	require.NotEmpty(t, sizes)
	return slices.Min(sizes)
}

func descriptors(t *testing.T, p *lab.Process) int {
	open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", p.PID()))
	require.NoError(t, err)
	return len(open)
}

// quit has the daemon dump its goroutines, and counts those that are not the runtime's.
func quit(t *testing.T, p *lab.Process) int {
	require.NoError(t, syscall.Kill(p.PID(), syscall.SIGQUIT))
	p.Wait()
	return strings.Count(p.Log(), "\ncreated by ") - strings.Count(p.Log(), "\ncreated by runtime.")
}

// The member routes a subnet and uses an exit, and the host has a server inside,
// so that between them every part starts and stops.
func TestUpAndDownLeakNothing(t *testing.T) {
	o := newOffice(t)
	host := o.session.Host
	o.route(o.a, o.gate, "10.99.0.0/24")
	o.useExit(o.a)
	const stragglers = 8 // goroutines that the last down has ended, but not awaited
	type idle struct {
		state                   string
		descriptors, goroutines int
	}
	before := make(map[*lab.Node]idle)
	nodes := []*lab.Node{host, o.a}
	round := func() {
		for _, n := range nodes {
			mustCall(t, n, api.Up, api.UpRequest{})
		}
		o.a.AwaitPing(host.Self.IPv4)
		for _, n := range nodes {
			mustCall(t, n, api.Down, api.None{})
		}
	}
	round()
	for _, n := range nodes {
		before[n] = idle{kernelState(n.Host) + readConf(n.Host), descriptors(t, n.Daemon), quit(t, n.Daemon)}
		n.Env = append(n.Env, "GODEBUG=gctrace=1")
		n.Restart()
	}
	for range *upDowns {
		round()
	}
	for _, n := range nodes {
		was, log := before[n], n.Daemon.Log()
		assert.Equal(t, was.state, kernelState(n.Host)+readConf(n.Host), n.Name)
		n.Daemon.Await("descriptors to close", func() bool { return descriptors(t, n.Daemon) <= was.descriptors })
		quarter := len(log) / 4
		early, late := liveHeap(t, log[quarter:2*quarter]), liveHeap(t, log[3*quarter:])
		open, resident, goroutines := descriptors(t, n.Daemon), n.Daemon.Usage().Resident, quit(t, n.Daemon)
		t.Logf("%s: descriptors %d to %d, goroutines %d to %d, live heap %d to %d MB, %d MB resident",
			n.Name, was.descriptors, open, was.goroutines, goroutines, early, late, resident>>20)
		assert.LessOrEqual(t, goroutines, was.goroutines+stragglers, n.Name)
		if *upDowns >= 200 { // fewer rounds have too few collections to judge by
			assert.LessOrEqual(t, late, early+1, n.Name)
		}
	}
}
