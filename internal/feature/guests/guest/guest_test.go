package guest

import (
	"bytes"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.zx2c4.com/wireguard/device"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/checksum"
	"gvisor.dev/gvisor/pkg/tcpip/header"

	"tunneld/identity"
	"tunneld/internal/base/tally"
	"tunneld/internal/testing/simnet"
	"tunneld/internal/wire"
)

var (
	own        = netip.MustParseAddr("10.200.0.1")
	member     = netip.MustParseAddr("10.200.0.2")
	nameServer = netip.MustParseAddr("10.200.0.0")
	phone      = Guest{ID: identity.ID{1}, Key: NewKey().Public(), IPv4: netip.MustParseAddr("10.200.0.3"), IPv6: netip.MustParseAddr("fd00::3")}
)

// A rig is a Gateway whose one guest never calls, and its Tunnel and Filter.
type rig struct {
	*Gateway
	counters tally.Counters
	written  [][]byte
}

func (r *rig) WriteLocal(bufs [][]byte, offset int) (int, error) {
	r.written = append(r.written, bufs[0][offset:])
	return 1, nil
}

func (*rig) Wake()                             {}
func (*rig) Inbound(identity.ID, []byte) bool  { return true }
func (*rig) Reset(identity.ID, []byte) []byte  { return nil }
func (*rig) Outbound(identity.ID, []byte) bool { return true }

func (r *rig) dropped(why tally.Reason) int { return int(r.counters.Drops[why].Load()) }

func simulate(t *testing.T, scenario func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := new(rig)
		var err error
		r.Gateway, err = Start(Config{
			Key: NewKey(), Network: simnet.New(1).Host("gateway", simnet.Public), Port: 6110, Tunnel: r, Filter: r,
			Local: func(addr netip.Addr) bool { return addr == own }, Shook: func() {},
			NameServer: func(addr netip.Addr) bool { return addr == nameServer }, Counters: &r.counters, Log: slog.New(slog.DiscardHandler),
		})
		require.NoError(t, err)
		defer r.Close()
		require.NoError(t, r.Set([]Guest{phone}))
		scenario(t, r)
	})
}

func packet4(src, dst netip.Addr, size int, flags uint8) header.IPv4 {
	p := make(header.IPv4, size)
	for i := range p {
		p[i] = byte(i)
	}
	p.Encode(&header.IPv4Fields{TotalLength: uint16(size), Flags: flags, SrcAddr: tcpip.AddrFrom4(src.As4()), DstAddr: tcpip.AddrFrom4(dst.As4())})
	return p
}

func (r *rig) forPeers() []byte {
	buf, sizes := make([]byte, MTU), []int{0}
	r.Read([][]byte{buf}, sizes, 0)
	return buf[:sizes[0]]
}

func TestTheGatewayTakesOnlyWhatIsForItsGuests(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		assert.False(t, r.Take(packet4(own, member, 100, 0), true))
		assert.False(t, r.Take([]byte("junk"), true))
		assert.True(t, r.Take(packet4(member, phone.IPv4, 100, 0), true))
		assert.Equal(t, 1, r.dropped(tally.ForgedSource))

		require.NoError(t, r.Set(nil))
		assert.False(t, r.Take(packet4(own, phone.IPv4, 100, 0), true))
		assert.False(t, r.route(packet4(phone.IPv4, own, 100, 0)))
		assert.Empty(t, r.Contacts())
	})
}

func TestOnlyLookupsPassToAndFromTheNameServer(t *testing.T) {
	udp := func(src, dst netip.Addr, from, to uint16, flags uint8) []byte {
		p := packet4(src, dst, 100, flags)
		p[9] = uint8(header.UDPProtocolNumber)
		header.UDP(p.Payload()).Encode(&header.UDPFields{SrcPort: from, DstPort: to})
		return p
	}
	simulate(t, func(t *testing.T, r *rig) {
		assert.True(t, r.route(udp(phone.IPv4, nameServer, 9, 53, 0)))
		assert.False(t, r.route(udp(phone.IPv4, nameServer, 53, 9, 0)))
		assert.False(t, r.route(udp(phone.IPv4, nameServer, 9, 53, header.IPv4FlagMoreFragments)))
		r.Take(udp(nameServer, phone.IPv4, 53, 9, 0), true)
		assert.Zero(t, r.dropped(tally.ForgedSource))
		r.Take(udp(nameServer, phone.IPv4, 9, 53, 0), true)
		assert.Equal(t, 1, r.dropped(tally.ForgedSource))
	})
}

func TestTrainsPassNeitherWay(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		assert.True(t, r.Take(packet4(member, phone.IPv4, wire.MinTrain, 0), false))
		assert.False(t, r.route(packet4(phone.IPv4, own, wire.MinTrain, 0)))
		assert.True(t, r.route(packet4(phone.IPv4, own, wire.MinTrain-1, 0)))
		assert.Equal(t, 2, r.dropped(tally.TooLarge))
	})
}

func TestAPacketOverTheMTUEarnsAnError(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		r.Take(packet4(member, phone.IPv4, MTU, header.IPv4FlagDontFragment), false)
		require.Empty(t, r.forPeers())

		large := packet4(member, phone.IPv4, MTU+1, header.IPv4FlagDontFragment)
		r.Take(large, false)
		reply := header.IPv4(r.forPeers())
		src, dst := wire.PacketAddrs(reply)
		assert.Equal(t, [2]netip.Addr{phone.IPv4, member}, [2]netip.Addr{src, dst})
		assert.True(t, reply.IsChecksumValid())
		icmp := header.ICMPv4(reply.Payload())
		assert.EqualValues(t, 0xffff, checksum.Checksum(icmp, 0))
		assert.EqualValues(t, MTU, icmp.MTU())
		assert.Equal(t, []byte(large[:quoted]), icmp.Payload())

		r.Take(packet4(own, phone.IPv4, MTU+1, header.IPv4FlagDontFragment), true)
		assert.Len(t, r.written, 1)
	})
}

func TestFragmentsMakeUpThePacket(t *testing.T) {
	for _, flags := range []uint8{0, header.IPv4FlagMoreFragments} {
		const start = 1400
		packet := packet4(member, phone.IPv4, 3000, 0)
		packet.SetFlagsFragmentOffset(flags, start)
		var body []byte
		for piece := range fragments(packet) {
			ip := header.IPv4(piece)
			assert.LessOrEqual(t, len(ip), MTU)
			assert.True(t, ip.IsChecksumValid())
			assert.EqualValues(t, start+len(body), ip.FragmentOffset())
			body = append(body, ip.Payload()...)
			assert.Equal(t, flags != 0 || len(body) < len(packet.Payload()), ip.More())
		}
		assert.Equal(t, packet.Payload(), body)
	}
}

func TestPacketsForAnAbsentGuestAreBounded(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		for range maxBacklog + 10 {
			r.Take(packet4(own, phone.IPv4, 100, 0), true)
			synctest.Wait()
		}
		assert.Equal(t, 10, r.dropped(tally.HoldFull))
		assert.False(t, r.Contacts()[phone.ID].Connected())
	})
}

func TestAQueueIsBoundedAndKeepsOrder(t *testing.T) {
	wakes := 0
	q := &queue{filled: func() { wakes++ }}
	count := 0
	for q.put(bytes.Repeat([]byte{byte(count)}, 1024-lengthSize)) {
		count++
	}
	assert.Equal(t, maxQueued/1024, count)
	assert.Equal(t, 1, wakes)
	bufs, sizes := [][]byte{make([]byte, MTU)}, []int{0}
	for i := range count {
		require.Equal(t, 1, q.take(bufs, sizes, 0))
		require.Equal(t, byte(i), bufs[0][sizes[0]-1])
	}
	assert.Zero(t, q.take(bufs, sizes, 0))
}

func TestStrangersDatagramsStayOutOfWireGuard(t *testing.T) {
	simulate(t, func(t *testing.T, r *rig) {
		b := r.wg.Bind().(*bind)
		for kind := range byte(6) {
			for size := range 2 * device.MessageInitiationSize {
				require.False(t, b.admits(slices.Concat([]byte{kind}, make([]byte, size))), "kind %d, size %d", kind, size)
			}
		}
		var macs device.CookieGenerator
		macs.Init(device.NoisePublicKey(r.cfg.Key.Public()))
		initiation := make([]byte, device.MessageInitiationSize)
		initiation[0] = device.MessageInitiationType
		macs.AddMacs(initiation)
		assert.True(t, b.admits(initiation))
	})
}

func TestAPrivateKeyPrintsAsItsPublicKey(t *testing.T) {
	key := NewKey()
	assert.Equal(t, key.Public().String(), fmt.Sprintf("%#v", key))
}
