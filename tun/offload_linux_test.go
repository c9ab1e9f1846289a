package tun

import (
	"bytes"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/checksum"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"pgregory.net/rapid"

	"tunneld/internal/wire"
)

const firstSeq = 0xffffff00 // about to wrap

// run builds a run of segments as the kernel hands it over.
func run(v6, udp bool, segment int, payload []byte) (vnetHeader, []byte) {
	h := vnetHeader{flags: needsChecksum, kind: kindTCP4, segment: uint16(segment), sumStart: ipv4Size, sumOffset: tcpSumOffset}
	protocol, transport := header.TCPProtocolNumber, make([]byte, tcpSize)
	header.TCP(transport).Encode(&header.TCPFields{SeqNum: firstSeq, DataOffset: tcpSize, Flags: tcpFIN | tcpPSH | tcpCWR})
	if v6 {
		h.kind, h.sumStart = kindTCP6, ipv6Size
	}
	if udp {
		h.kind, h.sumOffset, protocol, transport = kindUDP, udpSumOffset, header.UDPProtocolNumber, make([]byte, udpSize)
	}
	packet := slices.Concat(make([]byte, h.sumStart), transport, payload)
	if v6 {
		header.IPv6(packet).Encode(&header.IPv6Fields{
			PayloadLength: uint16(len(packet) - ipv6Size), TransportProtocol: protocol,
			SrcAddr: tcpip.AddrFrom16([16]byte{0xfd, 1}), DstAddr: tcpip.AddrFrom16([16]byte{0xfd, 2}),
		})
	} else {
		header.IPv4(packet).Encode(&header.IPv4Fields{
			TotalLength: uint16(len(packet)), Protocol: uint8(protocol),
			SrcAddr: tcpip.AddrFrom4([4]byte{10, 0, 0, 1}), DstAddr: tcpip.AddrFrom4([4]byte{10, 0, 0, 2}),
		})
	}
	return h, packet
}

func network(packet []byte) header.Network {
	if header.IPVersion(packet) == 6 {
		return header.IPv6(packet)
	}
	return header.IPv4(packet)
}

func validTCP(ip header.Network) bool {
	tcp := header.TCP(ip.Payload())
	return tcp.IsChecksumValid(ip.SourceAddress(), ip.DestinationAddress(), checksum.Checksum(tcp.Payload(), 0), uint16(len(tcp.Payload())))
}

func TestCutSegmentsAreWhatAnotherStackExpects(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		v6, udp := rapid.Bool().Draw(t, "v6"), rapid.Bool().Draw(t, "udp")
		segment := rapid.IntRange(1, 1400).Draw(t, "segment")
		payload := bytes.Repeat(rapid.SliceOfN(rapid.Byte(), 1, 50).Draw(t, "text"), rapid.IntRange(1, 100).Draw(t, "times"))
		var c cutter
		c.load(run(v6, udp, segment, payload))

		var joined []byte
		for out := make([]byte, 1500); len(c.body) > 0; {
			ip := network(out[:c.next(out)])
			if v4, ok := ip.(header.IPv4); ok {
				require.True(t, v4.IsChecksumValid())
			}
			if udp {
				u := header.UDP(ip.Payload())
				require.Len(t, u, int(u.Length()))
				require.True(t, u.IsChecksumValid(ip.SourceAddress(), ip.DestinationAddress(), checksum.Checksum(u.Payload(), 0)))
				joined = append(joined, u.Payload()...)
				continue
			}
			tcp := header.TCP(ip.Payload())
			require.True(t, validTCP(ip))
			require.Equal(t, firstSeq+uint32(len(joined)), tcp.SequenceNumber())
			require.Equal(t, len(joined) == 0, tcp.Flags().Contains(tcpCWR))
			require.Equal(t, len(c.body) == 0, tcp.Flags().Contains(tcpFIN))
			joined = append(joined, tcp.Payload()...)
		}
		require.Equal(t, payload, joined)
	})
}

func TestARunThatWasCutShortLosesItsLastSegment(t *testing.T) {
	for _, v6 := range []bool{false, true} {
		for _, udp := range []bool{false, true} {
			h, packet := run(v6, udp, 1000, make([]byte, 3000))
			var c cutter
			c.load(h, packet[:len(packet)-16])
			var sizes []int
			for out := make([]byte, 1500); len(c.body) > 0; {
				size := c.next(out)
				sizes = append(sizes, size-len(c.head))
				assert.True(t, udp || !header.TCP(network(out[:size]).Payload()).Flags().Contains(tcpFIN))
			}
			assert.Equal(t, []int{1000, 1000}, sizes)
		}
	}
}

func TestTrainComesOutAsItWentIn(t *testing.T) {
	for _, v6 := range []bool{false, true} {
		sent, packet := run(v6, false, 1368, bytes.Repeat([]byte("train"), 8000))
		require.True(t, sent.fitsTrain(packet))
		sent.makeTrain(packet)
		got, ok := openTrain(packet)
		require.True(t, ok)
		sent.headers = sent.sumStart + tcpSize
		assert.Equal(t, sent, got)
		require.True(t, got.finishChecksum(packet))
		assert.True(t, validTCP(network(packet)))
	}
}

func TestOnlyLongRunsOfPlainTCPAreTrains(t *testing.T) {
	for name, test := range map[string]struct {
		udp           bool
		segment, size int
	}{
		"short":  {false, 1368, wire.MinTrain - 100},
		"long":   {false, 1368, wire.MaxTrain},
		"crumbs": {false, minSegment - 1, 40_000},
		"UDP":    {true, 1368, 40_000},
	} {
		h, packet := run(false, test.udp, test.segment, make([]byte, test.size))
		assert.False(t, h.fitsTrain(packet), name)
		h.makeTrain(packet)
		_, ok := openTrain(packet)
		assert.False(t, ok, name)
	}
}

func FuzzOffload(f *testing.F) {
	for _, udp := range []bool{false, true} {
		h, packet := run(udp, udp, 4, []byte("some segments"))
		frame := append(make([]byte, vnetHeaderSize), packet...)
		h.put(frame)
		f.Add(frame)
	}
	f.Fuzz(func(t *testing.T, frame []byte) {
		var b batcher
		assert.LessOrEqual(t, b.take(frame), len(frame))
		for out := make([]byte, len(frame)); len(b.cutter.body) > 0; {
			assert.LessOrEqual(t, b.cutter.next(out), len(out))
		}
		openTrain(append(frame, make([]byte, wire.MinTrain)...))
	})
}
