package offload_test

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"pgregory.net/rapid"

	"tunneld/internal/testing/segments"
	"tunneld/internal/wire"
	"tunneld/internal/wire/offload"
)

func run(v6, udp bool, segment int, payload []byte) segments.Run {
	from, to := "10.0.0.1:1", "10.0.0.2:2"
	if v6 {
		from, to = "[fd00::1]:1", "[fd00::2]:2"
	}
	return segments.Run{
		From: netip.MustParseAddrPort(from), To: netip.MustParseAddrPort(to), UDP: udp,
		ID: 0xfff0, Seq: 0xffffff00, Segment: segment, Payload: payload, // both about to wrap
	}
}

func drawRun(t *rapid.T) segments.Run {
	payload := bytes.Repeat(rapid.SliceOfN(rapid.Byte(), 1, 50).Draw(t, "text"), rapid.IntRange(1, 1200).Draw(t, "times"))
	segment := max(rapid.IntRange(1, 1400).Draw(t, "segment"), len(payload)/100)
	r := run(rapid.Bool().Draw(t, "v6"), rapid.Bool().Draw(t, "udp"), segment, payload)
	r.Flags = rapid.SampledFrom([]header.TCPFlags{0, header.TCPFlagPsh, header.TCPFlagFin | header.TCPFlagPsh | header.TCPFlagCwr}).Draw(t, "flags")
	return r
}

func eachKind(test func(v6, udp bool)) {
	for kind := range 4 {
		test(kind&1 != 0, kind&2 != 0)
	}
}

func cutsLikeACard(t *rapid.T) {
	r := drawRun(t)
	f, want := r.Frame(), r.Packets()
	require.Equal(t, len(want), f.Count())
	require.Equal(t, len(want[0]), f.Largest())
	require.Equal(t, len(slices.Concat(want...)), f.Size())
	require.Equal(t, want, segments.Cut(f))
}

func TestCutIsWhatACardWouldDo(t *testing.T) { rapid.Check(t, cutsLikeACard) }
func FuzzCut(f *testing.F)                   { f.Fuzz(rapid.MakeFuzz(cutsLikeACard)) }

// A joining is a Joiner, and what came out of it.
type joining struct {
	offload.Joiner
	headers []offload.Header
	packets [][]byte
}

func newJoining(runs offload.Runs) *joining {
	j := new(joining)
	j.Runs = runs
	j.Emit = func(f offload.Frame) {
		j.headers, j.packets = append(j.headers, new(f).ToKernel()), append(j.packets, segments.Cut(f)...)
	}
	return j
}

// add pads the packet, as WireGuard does.
func (j *joining) add(packet []byte, unsummed bool) bool {
	padded := append(append(j.Space(len(packet)+3), packet...), 0, 0, 0)
	return j.Add(len(padded), unsummed)
}

// joinsLosslessly mixes runs up, and loses and damages packets. The slow way to join
// them is not to, so what comes out must be cut into just what went in.
func joinsLosslessly(t *rapid.T) {
	j := newJoining(offload.Runs{TCP: rapid.Bool().Draw(t, "tcp"), UDP: rapid.Bool().Draw(t, "udp")})
	flows := [][][]byte{drawRun(t).Packets(), drawRun(t).Packets()}
	unsummed := rapid.Bool().Draw(t, "unsummed")
	var want [][]byte
	for len(flows[0]) > 0 {
		packet := flows[0][0]
		flows[0] = flows[0][1:]
		switch rapid.IntRange(-20, 4).Draw(t, "event") {
		case 1:
			continue
		case 2:
			flows[0], flows[1] = flows[1], flows[0]
		case 3: // what a datagram that does not open leaves behind
			clear(j.Space(1400)[:1400])
			require.False(t, j.Add(0, false))
		case 4: // anywhere after the IP header
			start := len(packet) - len(transportOf(packet))
			packet[rapid.IntRange(start, len(packet)-1).Draw(t, "at")]++
			require.True(t, j.add(packet, false))
			want = append(want, packet)
			continue
		}
		require.True(t, j.add(packet, unsummed))
		want = append(want, packet)
	}
	j.Flush()
	require.Equal(t, want, j.packets)
}

func transportOf(packet []byte) []byte {
	if header.IPVersion(packet) == header.IPv6Version {
		return packet[header.IPv6MinimumSize:]
	}
	return packet[header.IPv4MinimumSize:]
}

func TestJoiningLosesNothing(t *testing.T) { rapid.Check(t, joinsLosslessly) }
func FuzzJoin(f *testing.F)                { f.Fuzz(rapid.MakeFuzz(joinsLosslessly)) }

func TestARunComesOutAsItWentIn(t *testing.T) {
	eachKind(func(v6, udp bool) {
		r := run(v6, udp, 1368, bytes.Repeat([]byte("run"), 20_000))
		j, f := newJoining(offload.Runs{TCP: true, UDP: true}), r.Frame()
		require.True(t, f.Unsummed())
		for packet := range f.Cut(false) {
			j.add(packet, true)
		}
		j.Flush()
		assert.Equal(t, []offload.Header{r.Header()}, j.headers)
		assert.Equal(t, r.Packets(), j.packets)
	})
}

func TestOnlyWhatTheDeviceTakesIsJoined(t *testing.T) {
	eachKind(func(v6, udp bool) {
		j := newJoining(offload.Runs{TCP: udp, UDP: !udp})
		for _, packet := range run(v6, udp, 100, make([]byte, 300)).Packets() {
			j.add(packet, false)
		}
		assert.Equal(t, make([]offload.Header, 3), j.headers)
	})
}

func TestOnlyTCPIsNarrowed(t *testing.T) {
	eachKind(func(v6, udp bool) {
		r := run(v6, udp, 1368, make([]byte, 5000))
		f := r.Frame()
		f.Narrow(1000)
		if !udp {
			r.Segment = 1000 - len(r.Whole()) + len(r.Payload)
		}
		assert.Equal(t, r.Packets(), segments.Cut(f))
	})
}

func train(r segments.Run) []byte {
	packet := r.Whole()
	binary.BigEndian.PutUint16(transportOf(packet)[header.TCPChecksumOffset:], uint16(r.Segment))
	return packet
}

func TestATrainIsARun(t *testing.T) {
	for _, v6 := range []bool{false, true} {
		r, j := run(v6, false, 1368, bytes.Repeat([]byte("train"), 8000)), newJoining(offload.Runs{})
		require.True(t, j.add(train(r), false))
		assert.Equal(t, []offload.Header{r.Header()}, j.headers)
		assert.Equal(t, r.Packets(), j.packets)
	}
}

func TestOnlyPlainTCPOfSomeSizeIsATrain(t *testing.T) {
	for name, r := range map[string]segments.Run{
		"long":        run(false, false, 1368, make([]byte, wire.MaxTrain)),
		"crumbs":      run(false, false, 499, make([]byte, 40_000)),
		"one segment": run(false, false, 40_000, make([]byte, 40_000)),
		"UDP":         run(false, true, 1368, make([]byte, 40_000)),
	} {
		assert.False(t, newJoining(offload.Runs{TCP: true}).add(train(r), false), name)
	}
}

func TestAChecksumWithinAPacketIsFinishedAtOnce(t *testing.T) {
	inner := run(false, true, 100, []byte("inner"))
	unfinished := inner.Frame()
	unfinished.ToKernel()
	outer := run(false, true, 100, unfinished.Packet).Whole()
	h := offload.Header{1}
	binary.NativeEndian.PutUint16(h[6:], 48)
	binary.NativeEndian.PutUint16(h[8:], 6)
	f, ok := offload.FromKernel(&h, outer)
	require.True(t, ok)
	assert.False(t, f.Unsummed())
	assert.Equal(t, inner.Whole(), f.Packet[28:])
}

func TestARunThatWasCutShortIsRefused(t *testing.T) {
	eachKind(func(v6, udp bool) {
		r := run(v6, udp, 1000, make([]byte, 3000))
		_, ok := offload.FromKernel(new(r.Header()), r.Whole()[:2900])
		assert.False(t, ok)
	})
}

func FuzzAnyBytes(f *testing.F) {
	eachKind(func(v6, udp bool) {
		r := run(v6, udp, 4, []byte("some segments"))
		f.Add(new(r.Header())[:], r.Packets()[0], r.Packets()[1], udp)
	})
	f.Fuzz(func(t *testing.T, header, first, second []byte, unsummed bool) {
		var h offload.Header
		copy(h[:], header)
		if f, ok := offload.FromKernel(&h, slices.Clone(first)); ok {
			packets := segments.Cut(f)
			require.Len(t, packets, f.Count())
			require.Len(t, slices.Concat(packets...), f.Size())
		}
		j, taken := newJoining(offload.Runs{TCP: true, UDP: true}), 0
		for _, packet := range [][]byte{first, second} {
			if len(packet) < 10_000 && j.add(packet, unsummed) {
				taken++
			}
		}
		j.Flush()
		require.Len(t, j.packets, taken)
	})
}
