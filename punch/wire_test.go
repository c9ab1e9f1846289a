package punch

import (
	"encoding/hex"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"tunneld/identity"
	"tunneld/internal/base/tally"
	"tunneld/internal/machine/underlay"
	"tunneld/internal/wire"
	"tunneld/internal/wire/pb"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func sealed(kind wire.Type, body *pb.Punch) []byte {
	return message{kind, identity.ID{1}, 2, body}.seal([32]byte{3}, identity.Session{4}, identity.ID{5})
}

func sampleOffer() *pb.Punch {
	r := round{id: 6, hard: true, stage: pb.PunchOffer_READY, addrs: []netip.AddrPort{netip.MustParseAddrPort("192.0.2.1:6107")}}
	r.ours = side{mapping: mapping{kind: pb.PunchOffer_SEQUENTIAL, step: -2}, budget: 1400}
	return &pb.Punch{Stamp: 7, Offer: r.offer(8)}
}

func TestGoldenMessages(t *testing.T) {
	for want, got := range map[string][]byte{
		"2001000000000000000000000000000000000000000000000000000000000000000000000000000002090600000000000000110700000000000000220470617373d897b3d240e62d8dfac7487551466e44":                                                                             sealed(wire.TypePing, &pb.Punch{Stamp: 6, Token: 7, Pass: []byte("pass")}),
		"24010000000000000000000000000000000000000000000000000000000000000000000000000000020907000000000000002a330906000000000000001108000000000000001801280130013a1200000000000000000000ffffc000020117db4002480350f80a9556986eb399a71667f5c36d9fb97dd5": sealed(wire.TypeOffer, sampleOffer()),
	} {
		assert.Equal(t, want, hex.EncodeToString(got))
	}
	frame := make([]byte, fragmentHeader+3)
	putFragment(frame, []byte("hello"), 9, 1, 2)
	assert.Equal(t, "1300000009000501026c6f00", hex.EncodeToString(frame))
}

func TestPingIsPaddedToItsSize(t *testing.T) {
	for _, size := range rungs {
		assert.Len(t, sealed(wire.TypePing, &pb.Punch{Stamp: 1, Token: 1, Size: uint32(size)}), size)
	}
}

func FuzzMessage(f *testing.F) {
	f.Add(sealed(wire.TypePing, &pb.Punch{Stamp: 1, Size: 1312}))
	f.Add(sealed(wire.TypeOffer, sampleOffer()))
	f.Fuzz(func(t *testing.T, datagram []byte) {
		msg, ok := parseMessage(datagram)
		if !ok {
			return
		}
		// As if a member had sealed it.
		m := newMachine(self{tunneled: func(netip.Addr) bool { return false }}, [32]byte{})
		m.self.boot = 8
		p := m.addPeer(msg.from, [32]byte{})
		p.boot = msg.boot
		m.receive(p, route{hop: hop{addr: netip.MustParseAddrPort("192.0.2.9:1")}}, msg)
		m.self.hints = func(identity.ID) []netip.AddrPort { return nil }
		m.advance()
		assert.LessOrEqual(t, len(m.effects), 2*maxCandidates+2)
	})
}

func FuzzFragments(f *testing.F) {
	f.Add([]byte("\x13\x00\x00\x00\x09\x00\x05\x00\x02hel"), []byte("\x13\x00\x00\x00\x09\x00\x05\x01\x02lo\x00"))
	f.Fuzz(func(t *testing.T, first, second []byte) {
		var joiner fragments
		joiner.join(first, new(tally.Counters))
		if whole := joiner.join(second, new(tally.Counters)); whole != nil {
			assert.LessOrEqual(t, len(whole.bytes), len(first)+len(second))
		}
	})
}

// recorder is a socket that keeps what is written to it, or only counts it.
type recorder struct {
	underlay.Conn
	keep      bool
	writes    int
	last      *byte // where the latest write began
	datagrams [][]byte
}

func (r *recorder) Write(b []byte, segment int, _ netip.AddrPort) error {
	r.writes, r.last = r.writes+1, &b[0]
	if r.keep {
		for d := range underlay.Datagrams(b, segment) {
			r.datagrams = append(r.datagrams, append([]byte(nil), d...))
		}
	}
	return nil
}

func TestBatchesAndFragmentsKeepEveryDatagram(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var sent [][]byte
		for i, size := range rapid.SliceOfN(rapid.SampledFrom([]int{1, 32, 1232, 1233, 1452, maxDatagram}), 1, 150).Draw(t, "sizes") {
			sent = append(sent, make([]byte, size))
			sent[i][size-1] = byte(i)
			sent[i][0] = 4
		}
		conn := &recorder{keep: true}
		(&Socket{config: Config{Counters: new(tally.Counters)}, sockets: sockets{main: conn}}).write(way{peer: new(peer), size: safeSize}, sent)
		r := receiver{Socket: &Socket{config: Config{Counters: new(tally.Counters)}}, path: &path{peer: new(peer)}}
		for _, d := range conn.datagrams {
			require.LessOrEqual(t, len(d), safeSize)
			r.data(d)
		}
		require.Equal(t, sent, r.run)
	})
}

func TestSendIsBatchedAndDoesNotAllocate(t *testing.T) {
	conn := new(recorder)
	s, w := &Socket{config: Config{Counters: new(tally.Counters)}, sockets: sockets{main: conn}}, way{peer: new(peer), header: wire.TypeRelay, size: 1452}
	var datagrams [][]byte
	for range 40 {
		datagrams = append(datagrams, make([]byte, 1452))
	}
	s.write(w, datagrams)
	assert.Equal(t, 1, conn.writes)
	assert.Zero(t, testing.AllocsPerRun(100, func() { s.write(w, datagrams) }))
}
