package node

import (
	"bytes"
	"context"
	"io"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.zx2c4.com/wireguard/tun/tuntest"
	"google.golang.org/protobuf/proto"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/session/invite"
	"tunneld/internal/session/join"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
	"tunneld/internal/testing/simnet"
	"tunneld/internal/wire/pb"
	"tunneld/mux"
)

// A siege is a session whose only server is a liar. No two of its machines can
// meet directly, so all that they say goes through the liar's hands.
type siege struct {
	*world
	liar       *liar
	invite     invite.Invite // with uses to spare
	host, a, b *machine
}

func besiege(t *testing.T, scenario func(s siege)) {
	simulate(t, func(w *world) {
		s := siege{world: w, liar: w.liar()}
		s.host = w.machine("host", simnet.Random).mustHost(store.Hosting{Rendezvous: []string{s.liar.locator}})
		s.invite = s.host.invite(10, time.Hour)
		s.a = w.machine("a", simnet.Random).mustJoin(s.invite)
		s.b = w.machine("b", simnet.Random).mustJoin(s.invite)
		s.a.reaches(s.b, 5*time.Second)
		time.Sleep(time.Second)
		scenario(s)
	})
}

func (s siege) removeB() {
	s.host.remove("b")
	s.within(time.Second, "a hears of it", func() bool { return !s.a.lists("b") })
	time.Sleep(time.Second)
}

// intruder returns a node that has the roster r and the liar's help, and does
// only what the test does with it.
func (s siege) intruder(key identity.Key, r *roster.Roster, pass []byte) *machine {
	m := s.machine("intruder", simnet.Random)
	m.Node = newNode(m.cfg, key, ledger.New(key, r.Host().ID, nil))
	require.NoError(s, m.Roster.Change(func(*roster.Roster) (*roster.Roster, error) { return r, nil }))
	require.NoError(s, m.listen(pass))
	m.Transport.Accept(true)
	m.Transport.Servers.Use(r.Servers())
	require.NoError(s, m.Transport.Servers.Ready(s.Context()))
	return m
}

var echoHeader = mux.Header{Kind: mux.Duplex, Method: "echo", Version: 1}

func (m *machine) serveEcho() {
	m.Transport.Mux.Handle(echoHeader, func(s *mux.Stream) { _, _ = io.Copy(s, s) })
}

func (m *machine) open(peer identity.ID, h mux.Header) (*mux.Stream, error) {
	ctx, cancel := context.WithTimeout(m.w.Context(), time.Minute)
	m.w.Cleanup(cancel)
	stream, err := m.Transport.Mux.Open(ctx, peer, h)
	if err == nil {
		m.w.Cleanup(func() { stream.Close() })
	}
	return stream, err
}

// rewrite returns u with each of its records changed.
func rewrite(t require.TestingT, u roster.Update, change func(*pb.RosterRecord)) roster.Update {
	var update pb.RosterUpdate
	require.NoError(t, proto.Unmarshal(u, &update))
	for _, record := range update.Records {
		change(record)
	}
	out, err := proto.Marshal(&update)
	require.NoError(t, err)
	return out
}

func TestALiarCannotForgeOrCutTheRoster(t *testing.T) {
	besiege(t, func(s siege) {
		// The next entry is the host's own, but only the liar has it.
		r, joiner, forger := s.host.Roster.Current(), identity.NewKey().ID(), identity.NewKey()
		next, _, err := r.Admit(s.host.key, joiner, "joiner", s.invite.Key(), time.Now())
		require.NoError(s, err)
		entry, whole, forgerID := next.Since(r.Head()), next.Since(roster.Head{}), forger.ID()
		own, err := roster.Create(forger, roster.Founding{Name: "host", Range4: r.Range4()})
		require.NoError(s, err)
		sign := func(record *pb.RosterRecord) { record.Signature = forger.Sign("tunneld roster entry v1", record.Body) }

		for lie, update := range map[string]roster.Update{
			"its own roster":         own.Since(roster.Head{}),
			"its own signature":      rewrite(s, entry, sign),
			"itself as the signer":   rewrite(s, entry, func(record *pb.RosterRecord) { sign(record); record.Signer = forgerID[:] }),
			"no signature":           rewrite(s, entry, func(record *pb.RosterRecord) { record.Signature = nil }),
			"the joiner's key":       bytes.ReplaceAll(entry, joiner[:], forgerID[:]),
			"a member's key":         bytes.ReplaceAll(whole, new(s.b.id())[:], forgerID[:]),
			"other addresses":        bytes.ReplaceAll(whole, []byte("10."), []byte("11.")),
			"a cut entry":            entry[:len(entry)-1],
			"an entry left out":      slices.Concat(whole[:len(whole)-len(entry)-len(r.Since(roster.Head{}))/2], entry),
			"an entry given twice":   slices.Concat(entry, entry),
			"junk after a good part": slices.Concat(entry, []byte{0xff}),
		} {
			for _, m := range []*machine{s.host, s.a} {
				s.liar.push(m, update)
				require.True(s, m.Roster.Current().Head().Equal(r.Head()), "%s took %s", m.name, lie)
			}
		}
		s.liar.push(s.a, entry)
		assert.True(s, s.a.lists("joiner"), "the entry as it was signed")
	})
}

func TestALiarCannotUndoARemoval(t *testing.T) {
	besiege(t, func(s siege) {
		// Histories without the removal, as a copy of the host's disk and a
		// restored backup would sign them. Both are ahead of the true one.
		fork := s.host.Roster.Current()
		for _, tag := range []string{"x", "y", "z"} {
			var err error
			fork, err = fork.SetTags(s.host.key, s.b.id(), []string{tag}, time.Now())
			require.NoError(s, err)
		}
		restored, err := fork.Restore(s.host.key, time.Now())
		require.NoError(s, err)
		lies, _ := s.liar.seen()
		require.NotEmpty(s, lies)
		lies = append(lies, fork.Since(s.host.Roster.Current().Head()), fork.Since(roster.Head{}), restored.Since(roster.Head{}))

		s.removeB()
		s.a.down()
		s.a.resume()
		time.Sleep(time.Second)
		for _, m := range []*machine{s.a, s.host} {
			for i, update := range lies {
				s.liar.push(m, update)
				require.True(s, m.Roster.Current().Removed(s.b.id()), "%s, after lie %d", m.name, i)
			}
		}
		s.a.reaches(s.host, 5*time.Second)
		s.within(10*time.Second, "both settle on one roster", func() bool {
			return s.a.Roster.Current().Head().Equal(s.host.Roster.Current().Head())
		})
		assert.False(s, s.a.lists("b"))
	})
}

func TestAWithheldRemovalArrivesByAnyPeer(t *testing.T) {
	besiege(t, func(s siege) {
		c := s.machine("c", simnet.Random).mustJoin(s.invite)
		time.Sleep(time.Second)
		c.down()
		s.removeB()
		s.host.crash()
		s.a.down()

		c.resume()
		time.Sleep(time.Minute)
		require.True(s, c.lists("b"), "the liar keeps it back")
		s.a.resume()
		c.reaches(s.a, 10*time.Second)
		s.within(time.Second, "c hears of it", func() bool { return !c.lists("b") })
	})
}

func TestALiarCannotRemoveAMember(t *testing.T) {
	besiege(t, func(s siege) {
		refusal := &pb.RendezvousRefusal{Code: pb.RendezvousRefusal_REMOVED}
		s.liar.say(s.a, &pb.RendezvousReply{Kind: &pb.RendezvousReply_Refusal{Refusal: refusal}}, nil)
		assert.False(s, s.a.outdated())
		s.a.reaches(s.b, time.Second)
	})
}

func TestALiarReadsNothingAndRepeatsNothing(t *testing.T) {
	besiege(t, func(s siege) {
		secret := bytes.Repeat([]byte("for b alone "), 20)
		s.b.serveEcho()
		stream, err := s.a.open(s.b.id(), echoHeader)
		require.NoError(s, err)
		_, err = stream.Write(secret)
		require.NoError(s, err)
		_, err = io.ReadFull(stream, make([]byte, len(secret)))
		require.NoError(s, err)
		require.True(s, s.a.delivers(s.b, time.Second))
		require.Equal(s, api.PathRelay, s.a.sees(s.b).Path)

		rosters, frames := s.liar.seen()
		seen := slices.Concat(rosters...)
		for _, f := range frames {
			seen = append(seen, f.payload...)
		}
		for _, plain := range [][]byte{secret[:12], tuntest.Ping(s.b.addr(), s.a.addr()), s.invite.Secret[:]} {
			assert.False(s, bytes.Contains(seen, plain), "%q", plain)
		}
		require.NotZero(s, s.liar.replay(s.a.id(), s.a.id()))
		assert.Empty(s, s.b.received)
		s.a.reaches(s.b, time.Second)
	})
}

func TestALiarCannotPassOneNodeOffAsAnother(t *testing.T) {
	besiege(t, func(s siege) {
		c := s.machine("c", simnet.Public).mustJoin(s.invite)
		s.a.reaches(c, 5*time.Second)
		s.a.down()
		s.liar.swap(s.b.id(), c.id())
		s.a.resume()
		c.serveEcho()
		for len(c.received) > 0 {
			<-c.received
		}

		_, err := s.a.open(s.b.id(), echoHeader)
		require.Error(s, err)
		assert.False(s, s.a.delivers(s.b, 5*time.Second))
		assert.Empty(s, c.received)
		assert.NotEqual(s, api.PathDirect, s.a.sees(s.b).Path)
	})
}

func TestALiarCannotReplayAJoin(t *testing.T) {
	besiege(t, func(s siege) {
		r, joiner := s.host.Roster.Current(), s.b.id()
		pass := s.liar.passOf(joiner)
		require.NotEmpty(s, pass)
		s.removeB()
		s.b.down()
		head := s.host.Roster.Current().Head()

		thief := s.intruder(identity.NewKey(), r, pass)
		_, err := thief.open(s.host.id(), join.Header)
		require.Error(s, err, "a pass is good for one key")
		require.NotZero(s, s.liar.replay(joiner, joiner))
		require.NotZero(s, s.liar.replay(joiner, thief.id()))
		assert.True(s, s.host.Roster.Current().Head().Equal(head))
	})
}

func TestOutsidersGetNothingThroughALiar(t *testing.T) {
	besiege(t, func(s siege) {
		r, key := s.b.Roster.Current(), s.b.key
		s.host.serveEcho()
		s.a.serveEcho()
		s.b.down()
		member := s.intruder(key, r, nil)
		_, err := member.open(s.a.id(), echoHeader)
		require.NoError(s, err, "while it is a member")
		member.down()
		s.removeB()

		for _, key := range []identity.Key{key, identity.NewKey()} {
			outsider := s.intruder(key, r, nil)
			for _, m := range []*machine{s.host, s.a} {
				for _, h := range []mux.Header{echoHeader, {Kind: mux.Duplex, Method: "forward", Version: 1}, {Kind: mux.Packets, Method: "ip", Version: 1}} {
					_, err := outsider.open(m.id(), h)
					require.Error(s, err, "%s at %s", h.Method, m.name)
				}
			}
			outsider.down()
		}

		// With the host off, nobody tells b, and it runs as it did.
		s.host.down()
		s.b.resume()
		assert.False(s, s.b.delivers(s.a, 30*time.Second))
		assert.False(s, s.b.outdated())
	})
}
