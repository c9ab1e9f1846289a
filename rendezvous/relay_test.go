package rendezvous

import (
	"bytes"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"tunneld/identity"
	"tunneld/internal/machine/underlay"
	"tunneld/internal/machine/websock"
	"tunneld/internal/wire"
)

// A recorder is a sender that counts.
type recorder struct{ writes, bytes int }

func (r *recorder) Write(batch []byte, _ int, _ netip.AddrPort) error {
	r.writes++
	r.bytes += len(batch)
	return nil
}

// tapped reroutes p's binding to a recorder.
func (w *world) tapped(p *peer) (*recorder, route) {
	out := new(recorder)
	way := route{via: out}
	w.server.mu.Lock()
	defer w.server.mu.Unlock()
	b, _ := w.server.bindings.nodes[p.id].running()
	w.server.bindings.move(b, way)
	return out, way
}

func TestRelayForwardsWholeBatchesWithoutAllocating(t *testing.T) {
	simulate(t, func(w *world) {
		key := w.admit(identity.NewKey())
		host, m := w.host(), w.member(key)
		time.Sleep(time.Second)
		_, from := w.tapped(host)
		out, _ := w.tapped(m)
		one := frame(m.id, strings.Repeat("x", 1300))
		original := append(bytes.Repeat(one, 40), frame(m.id, "end")...)
		batch := bytes.Clone(original)
		w.server.receive(batch, len(one), from, nil)
		assert.Equal(w, recorder{1, len(batch)}, *out)
		for d := range underlay.Datagrams(batch, len(one)) {
			tag, _, _ := wire.ParseRelay(d)
			assert.Equal(w, wire.TagOf(host.id), tag)
		}
		assert.Zero(w, testing.AllocsPerRun(100, func() {
			copy(batch, original)
			w.server.receive(batch, len(one), from, nil)
		}))

		*out = recorder{}
		small := frame(m.id, "a")
		mixed := slices.Concat(small, frame(identity.ID{}, "b"), make([]byte, len(small)), bytes.Repeat(small, underlay.MaxSegments+1))
		w.server.receive(mixed, len(small), from, nil)
		assert.Equal(w, recorder{3, (underlay.MaxSegments + 2) * len(small)}, *out)
	})
}

func TestVisitorsRelayIsRateLimited(t *testing.T) {
	simulate(t, func(w *world) {
		host := w.host()
		v := w.ready(w.visitor(w.invite))
		time.Sleep(time.Second)
		out, _ := w.tapped(host)
		_, from := w.tapped(v)
		for range 2 * visitorPace.burst / 1024 {
			w.server.receive(frame(host.id, strings.Repeat("x", 1024-wire.RelayHeaderSize)), 1024, from, nil)
		}
		assert.Equal(w, visitorPace.burst, out.bytes)
	})
}

func FuzzStrangersDatagrams(f *testing.F) {
	f.Add(wire.Hello{Flags: wire.HelloBind | wire.HelloCrossed}.Marshal(), uint16(200))
	f.Add(bytes.Repeat(frame(identity.ID{}, "x"), 3), uint16(12))
	f.Add(bytes.Repeat([]byte{0xc0}, 1200), uint16(1199))
	f.Fuzz(func(t *testing.T, batch []byte, segment uint16) {
		simulate(t, func(w *world) {
			out := new(recorder)
			w.server.receive(batch, int(segment)+1, route{out, lanAddr}, out)
			nodes, _, _ := w.tables()
			assert.Zero(w, nodes)
			assert.LessOrEqual(w, out.bytes, len(batch))
		})
	})
}

func TestALineThatWasLeftIsHeardForAWhileUnlessItsAddressIsLost(t *testing.T) {
	udp := func(addr string) route { return route{new(recorder), netip.MustParseAddrPort(addr)} }
	for next, heard := range map[route]bool{
		{via: new(websock.Conn)}: true,
		udp("[2001:db8::1]:1"):   true,
		udp("198.18.9.2:2"):      false,
	} {
		simulate(t, func(w *world) {
			table := bindings{byRoute: map[route]*binding{}, byFormer: map[route]*binding{}}
			b, first := &binding{heard: time.Now(), deadline: time.Now().Add(time.Hour)}, udp("198.18.9.2:1")
			table.byNumber = map[uint64]*binding{1: b}
			table.move(b, first)
			table.move(b, next)
			assert.Equal(w, heard, table.at(first) == b)

			b.heard = b.heard.Add(wire.BindingLife)
			table.expire(b.heard.Add(time.Second))
			assert.Nil(w, table.at(first))
			assert.Same(w, b, table.at(next))
		})
	}
}
