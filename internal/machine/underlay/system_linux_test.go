package underlay

import (
	"bytes"
	"context"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"tunneld/internal/base/fwmark"
)

const insideVariable = "UNDERLAY_TEST_NAMESPACE"

// isolated runs the test again in a network namespace of its own, and reports
// whether this is that run.
func isolated(t *testing.T) bool {
	if os.Getenv(insideVariable) != "" {
		ip(t, "link", "set", "lo", "up")
		return true
	}
	cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=30s")
	cmd.Env = append(os.Environ(), insideVariable+"=1", "PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin")
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return false
}

func ip(t *testing.T, args ...string) {
	t.Helper()
	output, err := exec.Command("ip", args...).CombinedOutput()
	require.NoError(t, err, "%s", output)
}

// addAddress waits for the address's route, which IPv6 adds in the background.
func addAddress(t *testing.T, addr string) {
	t.Helper()
	ip(t, "addr", "add", addr, "dev", "lo")
	require.Eventually(t, func() bool {
		route, _ := exec.Command("ip", "route", "get", addr).Output()
		return bytes.HasPrefix(route, []byte("local "))
	}, 10*time.Second, time.Millisecond)
}

func listen(t *testing.T, options Options) *conn {
	c, err := System(options).Listen(0)
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c.(*conn)
}

func at(addr string, c Conn) netip.AddrPort {
	return netip.AddrPortFrom(netip.MustParseAddr(addr), c.Port())
}

// receive reads size bytes, and returns their datagrams and the number of reads.
func receive(t *testing.T, c Conn, size int, sender netip.AddrPort) (datagrams [][]byte, reads int) {
	t.Helper()
	for ; size > 0; reads++ {
		b := make([]byte, ReadSize)
		n, segment, from, err := c.Read(b)
		require.NoError(t, err)
		require.Equal(t, sender, from)
		datagrams = slices.AppendSeq(datagrams, Datagrams(b[:n], segment))
		size -= n
	}
	return datagrams, reads
}

func TestBatchesKeepTheirDatagrams(t *testing.T) {
	if !isolated(t) {
		return
	}
	batch := bytes.Repeat([]byte("0123456"), 500)
	for options, wantReads := range map[Options]int{{}: 1, {NoGSO: true}: 4, {NoGRO: true}: 4} {
		for _, addr := range []string{"127.0.0.1", "::1"} {
			a, b := listen(t, options), listen(t, options)
			require.NoError(t, a.Write(batch, 1000, at(addr, b)))
			got, reads := receive(t, b, len(batch), at(addr, a))
			assert.Equal(t, slices.Collect(Datagrams(batch, 1000)), got)
			assert.Equal(t, wantReads, reads, "%+v", options)
		}
	}
}

func TestNoAllocation(t *testing.T) {
	a, b := listen(t, Options{}), listen(t, Options{})
	batch, buffer := make([]byte, 4000), make([]byte, ReadSize)
	trip := func(sender, receiver Conn, addr string) {
		err := sender.Write(batch, 1000, at(addr, receiver))
		for got, n := 0, 0; got < len(batch) && err == nil; got += n {
			n, _, _, err = receiver.Read(buffer)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	assert.Zero(t, testing.AllocsPerRun(50, func() {
		trip(a, b, "127.0.0.2")
		trip(b, a, "127.0.0.1")
	}))
}

func TestOversizeIsRefusedAndTheRestSent(t *testing.T) {
	if !isolated(t) {
		return
	}
	ip(t, "link", "set", "lo", "mtu", "1300")
	for _, addr := range []string{"127.0.0.1", "::1"} {
		a, b := listen(t, Options{}), listen(t, Options{})
		assert.ErrorIs(t, a.Write(make([]byte, 1410), 1400, at(addr, b)), unix.EMSGSIZE)
		got, _ := receive(t, b, 10, at(addr, a))
		assert.Equal(t, [][]byte{make([]byte, 10)}, got)
		assert.True(t, a.gso.Load(), "one narrow route must not turn GSO off")
	}
}

func TestAnswersLeaveFromTheAddressAskedWhileItLasts(t *testing.T) {
	if !isolated(t) {
		return
	}
	for extra, usual := range map[string]string{"10.1.1.1": "127.0.0.1", "fd00::1": "::1"} {
		addAddress(t, extra)
		client, server := listen(t, Options{}), listen(t, Options{})
		m := message{peer: sockaddrOf(at(extra, server))}
		m.setSource(netip.MustParseAddr(usual))
		require.Zero(t, client.transmit(&m, []byte("?")))
		receive(t, server, 1, at(usual, client))

		require.NoError(t, server.Write([]byte("ab"), 1, at(usual, client)))
		receive(t, client, 2, at(extra, server))

		ip(t, "addr", "flush", "dev", "lo", "to", extra)
		require.NoError(t, server.Write([]byte("ab"), 1, at(usual, client)))
		receive(t, client, 2, at(usual, server))
	}
}

func TestSourcesAreBounded(t *testing.T) {
	var s sources
	for port := range uint16(2 * maxSources) {
		s.note(netip.AddrPortFrom(netip.IPv6Loopback(), port), netip.IPv6Loopback())
	}
	assert.Len(t, s.byRemote, maxSources)
}

func TestOnlyCloseEndsARead(t *testing.T) {
	if !isolated(t) {
		return
	}
	a, gone := listen(t, Options{}), listen(t, Options{})
	require.NoError(t, gone.Close())
	require.NoError(t, a.Write([]byte("x"), 1, at("127.0.0.1", gone)))
	require.NoError(t, a.WriteTTL([]byte("y"), 1, at("127.0.0.1", a)))
	receive(t, a, 1, at("127.0.0.1", a))

	mark, err := unix.GetsockoptInt(a.fd, unix.SOL_SOCKET, unix.SO_MARK)
	require.NoError(t, err)
	assert.EqualValues(t, fwmark.Default, mark)

	go a.Close() // Read's error shows that it worked.
	_, _, _, err = a.Read(make([]byte, 1))
	assert.ErrorIs(t, err, net.ErrClosed)
	assert.ErrorIs(t, a.Write([]byte("x"), 1, at("127.0.0.1", a)), net.ErrClosed)
}

func TestPortInUse(t *testing.T) {
	network := System(Options{})
	_, err := network.Listen(listen(t, Options{}).Port())
	assert.ErrorContains(t, err, "is already in use")

	listener, err := network.ListenTCP("127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	_, err = network.ListenTCP(listener.Addr().String())
	assert.ErrorAs(t, err, new(*PortInUseError))
	stream, err := network.DialTCP(t.Context(), listener.Addr().String())
	require.NoError(t, err)
	assert.NoError(t, stream.Close())
}

func TestAddrsAndChanges(t *testing.T) {
	if !isolated(t) {
		return
	}
	defer goleak.VerifyNone(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	network := System(Options{})
	ip(t, "link", "add", "eth", "up", "type", "veth", "peer", "name", "ours")
	ip(t, "link", "set", "ours", "alias", Alias, "up")
	changes := network.Changes(ctx)
	ip(t, "addr", "add", "10.1.0.2/24", "dev", "eth")
	<-changes

	before := survey()
	ip(t, "addr", "add", "10.2.0.2/16", "dev", "ours")
	ip(t, "route", "add", "default", "dev", "eth", "table", "7")
	ip(t, "addr", "change", "10.1.0.2/24", "dev", "eth", "valid_lft", "900", "preferred_lft", "900")
	assert.Equal(t, before, survey())

	require.NoError(t, os.WriteFile("/proc/sys/net/ipv6/conf/eth/dad_transmits", []byte("100"), 0))
	ip(t, "addr", "add", "fd00::2/64", "dev", "eth", "noprefixroute")
	assert.Equal(t, []netip.Prefix{netip.MustParsePrefix("10.1.0.2/24")}, network.Addrs())

	ip(t, "route", "add", "default", "via", "10.1.0.1")
	<-changes
	ip(t, "link", "set", "ours", "down") // eth loses its carrier
	<-changes
	assert.Empty(t, network.Addrs())
}

// addRouter moves the calling thread into a new namespace, which forwards, and
// is the default route of the one that it leaves. Their link is subnet.0/24.
func addRouter(t *testing.T, subnet string) {
	near, err := netns.Get()
	require.NoError(t, err)
	far, err := netns.New()
	require.NoError(t, err)
	require.NoError(t, os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0))
	veth := netlink.NewVeth(netlink.NewLinkAttrs())
	veth.Name, veth.PeerName, veth.PeerNamespace = "lan", "wan", netlink.NsFd(near)
	require.NoError(t, netlink.LinkAdd(veth))
	ip(t, "addr", "add", subnet+".1/24", "dev", "lan")
	ip(t, "link", "set", "lan", "up")
	ip(t, "route", "add", "10.0.0.0/8", "via", subnet+".2")
	ip(t, "route", "add", "198.19.0.0/16", "dev", "lan")

	require.NoError(t, netns.Set(near))
	ip(t, "addr", "add", subnet+".2/24", "dev", "wan")
	ip(t, "link", "set", "wan", "up")
	ip(t, "route", "replace", "198.19.0.0/16", "via", subnet+".1")
	require.NoError(t, netns.Set(far))
}

func TestTrace(t *testing.T) {
	if !isolated(t) {
		return
	}
	runtime.LockOSThread()
	home, err := netns.Get()
	require.NoError(t, err)
	addRouter(t, "10.0.0")
	addRouter(t, "198.18.0")
	require.NoError(t, netns.Set(home))

	network := System(Options{})
	want := []netip.Addr{netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("198.18.0.1")}
	var got []netip.Addr
	for start := time.Now(); len(got) < len(want) && time.Since(start) < 10*time.Second; { // links take a moment
		got = network.Trace(t.Context(), netip.MustParseAddrPort("198.19.0.9:9"), 4)
	}
	assert.Equal(t, want, got)
	assert.Empty(t, network.Trace(t.Context(), netip.MustParseAddrPort("10.0.0.1:9"), 4))
}
