package tun_test

import (
	"bytes"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"go.uber.org/goleak"
	"golang.org/x/sys/unix"
	wgtun "golang.zx2c4.com/wireguard/tun"

	"tunneld/internal/testing/lab"
	"tunneld/internal/wire/offload"
	"tunneld/tun"
)

func TestMain(m *testing.M) {
	lab.Main(func() (status int) {
		goleak.VerifyTestMain(m, goleak.IgnoreCurrent(), goleak.Cleanup(func(code int) { status = code }))
		return status
	})
}

func config() tun.Config {
	return tun.Config{Name: "tunnel0", MTU: 1280, Addrs: []netip.Prefix{
		netip.MustParsePrefix("10.201.0.2/16"), netip.MustParsePrefix("fd00:1::2/64"),
	}}
}

func machine(t *testing.T) *lab.Host {
	t.Helper()
	t.Parallel()
	return lab.New(t, lab.Options{}).Machine("h")
}

func open(t *testing.T, h *lab.Host, c tun.Config) *tun.Interface {
	t.Helper()
	var device *tun.Interface
	h.Must(func() (err error) {
		device, err = tun.Open(c)
		return err
	})
	t.Cleanup(func() { device.Close() })
	return device
}

// refusal calls prepare inside the host, and returns the error that Check and
// Open must then agree on.
func refusal(t *testing.T, h *lab.Host, prepare func() error) error {
	t.Helper()
	var checked, opened error
	h.Must(func() error {
		if err := prepare(); err != nil {
			return err
		}
		checked = tun.Check(config().Name)
		_, opened = tun.Open(config())
		return nil
	})
	require.Error(t, opened)
	assert.EqualError(t, checked, opened.Error())
	return opened
}

// firstPacket sends a datagram into the tunnel, and reads a packet from device.
func firstPacket(t *testing.T, h *lab.Host, device *tun.Interface, to string) []byte {
	t.Helper()
	h.Must(func() error {
		conn, err := net.Dial("udp", to)
		if err != nil {
			return err
		}
		defer conn.Close()
		_, err = conn.Write([]byte("hello"))
		return err
	})
	require.NoError(t, device.File().SetReadDeadline(time.Now().Add(lab.Patience)))
	buffers, sizes := [][]byte{make([]byte, 1500)}, []int{0}
	_, err := device.Read(buffers, sizes, 0)
	require.NoError(t, err)
	return buffers[0][:sizes[0]]
}

func TestCarriesBothFamiliesAtOnce(t *testing.T) {
	for _, noOffload := range []bool{false, true} {
		t.Run(fmt.Sprint("NoOffload=", noOffload), func(t *testing.T) {
			h, c := machine(t), config()
			c.NoOffload = noOffload
			device := open(t, h, c)

			packet := firstPacket(t, h, device, "[fd00:1::9]:9")
			assert.Equal(t, c.Addrs[1].Addr().AsSlice(), packet[8:24])
			assert.Equal(t, "hello", string(packet[48:]))
			packet = firstPacket(t, h, device, "10.201.7.9:9")
			assert.Equal(t, c.Addrs[0].Addr().AsSlice(), packet[12:16])
			assert.Equal(t, "hello", string(packet[28:]))

			assert.Equal(t, noOffload, device.BatchSize() == 1)
			assert.Equal(t, wgtun.Event(wgtun.EventUp), <-device.Events())
			assert.Regexp(t, `(?s)mtu 1280 .*alias tunneld`, h.Run("ip", "link", "show", c.Name))
		})
	}
}

func TestWorksWithIPv6TurnedOff(t *testing.T) {
	h := machine(t)
	h.Sysctl("ipv6/conf/all/disable_ipv6", "1")
	device := open(t, h, config())
	assert.Equal(t, "hello", string(firstPacket(t, h, device, "10.201.0.9:9")[28:]))
}

func TestCloseLeavesNothing(t *testing.T) {
	h := machine(t)
	before := h.NetworkState()
	device := open(t, h, config())
	read := make(chan error)
	go func() {
		_, err := device.Read([][]byte{make([]byte, 1500)}, []int{0}, 0)
		read <- err
	}()

	require.NoError(t, device.Close())
	assert.Equal(t, before, h.NetworkState())
	assert.ErrorIs(t, <-read, os.ErrClosed)
	assert.NoError(t, device.Close())
	_, err := device.Device.(offload.Device).Queues()
	assert.Error(t, err)
	open(t, h, config())
}

// A child process holds a copy of every descriptor until it has started.
func TestCloseOutlastsACopyOfTheDescriptor(t *testing.T) {
	h := machine(t)
	before := h.NetworkState()
	device := open(t, h, config())
	raw, err := device.File().SyscallConn()
	require.NoError(t, err)
	var held int
	require.NoError(t, raw.Control(func(fd uintptr) { held, err = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) }))
	require.NoError(t, err)
	defer unix.Close(held)

	require.NoError(t, device.Close())
	assert.Equal(t, before, h.NetworkState())
}

func TestCloseSparesTheNextHolderOfItsIndex(t *testing.T) {
	h := machine(t)
	device := open(t, h, config())
	h.Must(func() error {
		ours, err := netlink.LinkByName(config().Name)
		if err != nil {
			return err
		}
		if err := netlink.LinkDel(ours); err != nil {
			return err
		}
		return netlink.LinkAdd(&netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: "other0", Index: ours.Attrs().Index}})
	})
	before := h.NetworkState()
	require.Contains(t, before, "other0")

	require.NoError(t, device.Close())
	assert.Equal(t, before, h.NetworkState())
}

func TestLonePacketReachesAnApp(t *testing.T) {
	h := machine(t)
	device := open(t, h, config())
	var app net.Conn
	h.Must(func() (err error) {
		app, err = net.Dial("udp", "10.201.0.9:9")
		return err
	})
	defer app.Close()
	_, err := app.Write([]byte("hello"))
	require.NoError(t, err)
	const offset = 16
	buffers, sizes := [][]byte{bytes.Repeat([]byte{0xff}, 1500)}, []int{0}
	_, err = device.Read(buffers, sizes, offset)
	require.NoError(t, err)

	// Swapping the addresses and the ports changes no checksum.
	p := buffers[0][offset:][:sizes[0]]
	copy(p[12:], slices.Concat(p[16:20], p[12:16], p[22:24], p[20:22]))
	buffers[0] = buffers[0][:offset+len(p)]
	_, err = device.Write(buffers, offset)
	require.NoError(t, err)
	require.NoError(t, app.SetReadDeadline(time.Now().Add(lab.Patience)))
	got := make([]byte, 10)
	n, err := app.Read(got)
	require.NoError(t, err)
	assert.Equal(t, "hello", string(got[:n]))

	require.NoError(t, device.Close())
	_, err = device.Write(buffers, offset)
	assert.ErrorIs(t, err, os.ErrClosed)
}

func TestFailedOpenLeavesNothing(t *testing.T) {
	h, c := machine(t), config()
	before := h.NetworkState()
	c.Addrs = append(c.Addrs, c.Addrs[0])
	assert.ErrorIs(t, h.Do(func() error { _, err := tun.Open(c); return err }), unix.EEXIST)
	assert.Equal(t, before, h.NetworkState())
}

func TestNameOfAnotherInterface(t *testing.T) {
	h := machine(t)
	h.IP("tuntap add tunnel0 mode tun")
	assert.ErrorIs(t, refusal(t, h, func() error { return nil }), tun.ErrNameTaken)
}

func TestNameOfAnotherDaemon(t *testing.T) {
	h := machine(t)
	open(t, h, config())
	err := refusal(t, h, func() error { return nil })
	assert.ErrorIs(t, err, tun.ErrNameTaken)
	assert.ErrorContains(t, err, "another tunneld")
}

func TestNoDevice(t *testing.T) {
	err := refusal(t, machine(t), func() error { return unix.Mount("tmpfs", "/dev/net", "tmpfs", 0, "") })
	assert.ErrorIs(t, err, tun.ErrUnavailable)
	assert.ErrorContains(t, err, "modprobe tun")
}

func TestNoPermission(t *testing.T) {
	err := refusal(t, machine(t), func() error {
		var none [2]unix.CapUserData // for this thread alone
		return unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0])
	})
	assert.ErrorIs(t, err, tun.ErrPermission)
	assert.ErrorContains(t, err, "sudo")
}

func TestLocalNetworks(t *testing.T) {
	t.Parallel()
	h := lab.New(t, lab.Options{}).Host("h", lab.Home)
	h.IP(`route add 10.130.0.0/16 dev eth0 table 52
		route add 128.0.0.0/1 dev eth0
		route add fd00:2::/64 dev eth0
		route add unreachable 172.16.0.0/12`)
	var networks []netip.Prefix
	h.Must(func() (err error) {
		networks, err = tun.LocalNetworks()
		return err
	})
	assert.Equal(t, "[10.130.0.0/16 192.168.1.0/24 192.168.1.10/32 fd00:2::/64]", fmt.Sprint(networks))
}
