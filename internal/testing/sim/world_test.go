package sim

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/node"
	"tunneld/internal/session/invite"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
	"tunneld/internal/testing/simnet"
	"tunneld/rendezvous"
)

// A mode is a way to host a session.
type mode string

const (
	embedded mode = "an embedded server"
	outside  mode = "outside servers"
	direct   mode = "no server"
	large    mode = "many members and servers"
)

const largeSession, manyServers = 128, 8

// webPort is the only one that a simnet.Web router lets anything out to.
const webPort = ":443"

// A world is one seed's session. Only the test's goroutine changes it.
type world struct {
	*testing.T
	*timeline
	rand     *rand.Rand
	net      *simnet.Net
	mode     mode
	host     *machine
	machines []*machine // the host, members, joiners and those removed
	servers  []*server
	invite   invite.Invite
	cuts     [][2]simnet.Place
	// unnoticed is when a NAT or a server last forgot nodes without telling them.
	unnoticed time.Time

	mu       sync.Mutex // guards the rest, which packets touch too
	total    tally
	policies map[string]rules   // by their source
	answered map[flow]time.Time // when the newest answered request was sent
	chatter  []flow
}

// emptyWorld has a network, and nothing on it.
func emptyWorld(t *testing.T, seed uint64, total tally) *world {
	w := &world{
		T: t, timeline: &timeline{start: time.Now()}, rand: rand.New(rand.NewPCG(seed, 1)), net: simnet.New(seed),
		total: total, policies: map[string]rules{"": nil}, answered: map[flow]time.Time{},
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("seed %d failed; replay it with\n\tgo test ./internal/testing/sim -run '%s' -seed %d -seeds 1 -count 10 -failfast\n%s", seed, t.Name(), seed, w.timeline)
		}
	})
	if *datagrams {
		w.net.Tap(func(d simnet.Datagram) { w.note("net", "%s", d) })
	}
	return w
}

// newWorld draws a session of one of the modes, whose members chat.
func newWorld(t *testing.T, seed uint64, total tally, modes ...mode) *world {
	w := emptyWorld(t, seed, total)
	latency := w.between(5*time.Millisecond, 50*time.Millisecond)
	w.net.SetLatency(latency)
	w.mode = pick(w, modes...)
	w.note("", "a session with %s, %v between sites", w.mode, latency)
	w.count("seeds with " + string(w.mode))
	w.found()
	if w.mode == large {
		w.pad(largeSession)
	}
	for range 2 + w.rand.IntN(2) {
		require.NoError(w, w.newMachine(w.natKind()).join())
	}

	ctx, stop := context.WithCancel(t.Context())
	var chatting sync.WaitGroup
	chatting.Go(func() { w.chat(ctx) })
	t.Cleanup(func() {
		stop()
		chatting.Wait()
	})
	return w
}

// found starts the servers and the host.
func (w *world) found() {
	opts, kind := store.Hosting{Direct: w.mode == direct}, simnet.Public
	switch w.mode {
	case embedded:
		opts.ListenTCP = webPort
	case outside:
		kind = w.natKind()
		for range 1 + w.rand.IntN(2) {
			opts.Rendezvous = append(opts.Rendezvous, w.newServer().locator())
		}
	case large:
		kind = w.natKind()
		for range manyServers {
			opts.Rendezvous = append(opts.Rendezvous, w.newServer().locator())
		}
	case direct:
	}
	w.host = w.newMachine(kind)
	require.NoError(w, w.host.start(func(cfg node.Config) (*node.Node, error) {
		return node.Host(w.Context(), cfg, w.host.name, opts)
	}))
	issued, err := w.host.node.Authority.Invite(roster.Invite{Uses: 1000, Expires: time.Now().Add(24 * time.Hour)})
	require.NoError(w, err)
	w.invite, err = invite.Parse(issued.Secret.String())
	require.NoError(w, err)
}

// pad admits members that are only keys, until the session has so many.
func (w *world) pad(members int) {
	require.NoError(w, w.host.node.Authority.Change("pad", func(r *roster.Roster, key identity.Key) (_ *roster.Roster, err error) {
		for err == nil && r.Len() < members {
			r, _, err = r.Admit(key, identity.NewKey().ID(), fmt.Sprint("key", r.Len()), w.invite.Key(), time.Now())
		}
		return r, err
	}))
}

// natKind draws a kind of router. With no relay, only some can reach each other.
func (w *world) natKind() simnet.Kind {
	if w.mode == direct {
		return pick(w, simnet.Public, simnet.Cone, simnet.Home)
	}
	return pick(w, simnet.Public, simnet.Cone, simnet.Home, simnet.Home, simnet.Leaky, simnet.Sequential, simnet.Random, simnet.Web)
}

// those returns the machines that pass a test.
func (w *world) those(are func(*machine) bool) []*machine {
	return slices.DeleteFunc(slices.Clone(w.machines), func(m *machine) bool { return !are(m) })
}

func (w *world) count(what string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.total[what]++
}

func (w *world) oneIn(n int) bool { return w.rand.IntN(n) == 0 }

func (w *world) between(least, most time.Duration) time.Duration {
	return (least + time.Duration(w.rand.Int64N(int64(most-least)))).Truncate(time.Millisecond)
}

// pick returns one of the choices, or zero if there are none.
func pick[T any](w *world, choices ...T) (choice T) {
	if len(choices) > 0 {
		choice = choices[w.rand.IntN(len(choices))]
	}
	return choice
}

// A server is a rendezvous on a public machine of its own.
type server struct {
	w       *world
	site    *simnet.Host
	key     identity.Key
	running *rendezvous.Server // nil while down
}

func (w *world) newServer() *server {
	s := &server{w: w, site: w.net.Host(fmt.Sprint("s", len(w.servers)), simnet.Public), key: identity.NewKey()}
	w.servers = append(w.servers, s)
	w.Cleanup(s.stop)
	s.start()
	return s
}

func (s *server) locator() string { return s.running.Locator(s.site.Addr().String()).String() }

func (s *server) start() {
	var err error
	s.running, err = rendezvous.Serve(rendezvous.ServerConfig{
		Key: s.key, Network: s.site, Port: rendezvous.DefaultPort, OtherPort: rendezvous.DefaultOtherPort,
		ListenTCP: webPort, Log: s.w.logger(s.site.String()),
	})
	require.NoError(s.w, err)
}

func (s *server) stop() {
	if s.running != nil {
		require.NoError(s.w, s.running.Close())
		s.running = nil
	}
}
