package node

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/session/store"
	"tunneld/internal/testing/simnet"
)

func TestRoundTripsOfAJoinAndAFirstReply(t *testing.T) {
	const roundTrip = 40 * time.Millisecond // and twice that through a relay
	for name, c := range map[string]struct {
		outside, noUDP bool
		join           int
	}{
		"embedded": {join: 4},
		"outside":  {outside: true, join: 9},
		"no UDP":   {noUDP: true, join: 14}, // five of them are the wait for UDP
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				var opts store.Hosting
				if c.outside {
					_, locator := w.serve(w.net.Host("server", simnet.Public), identity.NewKey())
					opts.Rendezvous = []string{locator}
				}
				inv := w.machine("host", simnet.Public).mustHost(opts).invite(2, time.Hour)
				b, a := w.machine("b", simnet.Home).mustJoin(inv), w.machine("a", simnet.Home)
				a.site.BlockUDP(c.noUDP)
				trips := func(f func()) int {
					began := time.Now()
					f()
					return int((time.Since(began) + roundTrip*3/4) / roundTrip) // a few milliseconds of pacing do not count
				}

				assert.LessOrEqual(w, trips(func() { a.mustJoin(inv) }), c.join, "the join")
				assert.LessOrEqual(w, trips(func() { a.Status(w.Context()) }), 1, "the status that `up` returns")
				assert.LessOrEqual(w, trips(func() {
					require.True(w, a.delivers(b, time.Second))
					require.True(w, b.delivers(a, time.Second))
				}), 4, "the first reply")
			})
		})
	}
}
