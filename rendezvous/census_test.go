package rendezvous

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"tunneld/identity"
	"tunneld/internal/base/tally"
	"tunneld/internal/wire"
)

func TestRelayCountsEveryFrame(t *testing.T) {
	simulate(t, func(w *world) {
		key := w.admit(identity.NewKey())
		host, m, v := w.host(), w.member(key), w.ready(w.visitor(w.invite))
		time.Sleep(time.Second)
		assert.Equal(w, Census{Sessions: 1, Members: 2, UDPBindings: 3}, w.server.Census())
		_, fromHost := w.tapped(host)
		_, fromVisitor := w.tapped(v)
		send := func(from route, to identity.ID, frames int) {
			w.server.receive(bytes.Repeat(frame(to, strings.Repeat("x", 1024-wire.RelayHeaderSize)), frames), 1024, from, nil)
		}
		send(fromHost, m.id, 2)
		c := w.server.counters
		assert.EqualValues(w, 2048, c.Relayed.Bytes.Load())

		send(route{new(recorder), lanAddr}, m.id, 3)
		send(fromHost, identity.ID{}, 4)
		send(fromVisitor, m.id, 5)
		for range visitorPace.burst/1024 + 6 {
			send(fromVisitor, host.id, 1)
		}
		for reason, want := range map[tally.Reason]int{tally.UnboundSender: 3, tally.UnknownReceiver: 4, tally.NotAllowed: 5, tally.RateLimit: 6} {
			assert.EqualValues(w, want, c.Drops[reason].Load(), reason)
		}
	})
}
