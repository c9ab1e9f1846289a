package node

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/dns"
	"tunneld/internal/pb"
	"tunneld/internal/simnet"
)

// pair returns the host of a session without servers, and a member linked to it.
func (w *world) pair() (host, a *machine) {
	host = w.machine("host", simnet.Public).mustHost(api.HostOptions{Direct: true})
	a = w.machine("a", simnet.Home).mustJoin(host.invite(1, time.Hour))
	time.Sleep(time.Second)
	return host, a
}

func TestOnlyTheRosterMayMakeAControlMessageLarge(t *testing.T) {
	news, err := proto.Marshal(&pb.Control{Body: &pb.Control_Roster{Roster: &pb.RosterNews{Update: make([]byte, maxControl)}}})
	require.NoError(t, err)
	seek, err := proto.Marshal(&pb.Control{Body: &pb.Control_Seek{Seek: &pb.Seek{Addrs: make([]string, maxControl/2)}}})
	require.NoError(t, err)
	_, err = parseControl(news)
	assert.NoError(t, err)
	for _, b := range [][]byte{seek, slices.Concat(news, seek)} {
		_, err = parseControl(b)
		assert.Error(t, err)
	}
}

func TestANewConversationBringsNoNewOffers(t *testing.T) {
	simulate(t, func(w *world) {
		host := w.machine("host", simnet.Public).mustHost(api.HostOptions{Direct: true})
		recorded := 0
		for i := range 2 * offerBurst {
			before, offer := host.ledger.current(), &pb.RouteOffer{Prefixes: []string{fmt.Sprintf("172.16.%d.0/24", i)}}
			host.offers.topic(&conversation{peer: host.self})(&pb.Control{Body: &pb.Control_RouteOffer{RouteOffer: offer}})
			if host.ledger.current() != before {
				recorded++
			}
		}
		assert.Equal(w, offerBurst, recorded)
	})
}

func TestANewConversationBringsNoNewIntroductions(t *testing.T) {
	simulate(t, func(w *world) {
		host, a := w.pair()
		in := &introductions{core: host.core, socket: host.transport.socket, control: host.control}
		tasks, introduced := newTasks(w.Context()), 0
		defer tasks.stop()
		for range 2 * seekBurst {
			asker := &conversation{peer: identity.ID{1}, conn: deafPeer{gone: tasks.ctx.Done()}, tasks: tasks}
			in.topic(asker)(&pb.Control{Body: &pb.Control_Seek{Seek: &pb.Seek{Peer: a.self[:]}}})
			introduced += int(asker.posted.Load())
		}
		assert.Equal(w, seekBurst, introduced)
		assert.Len(w, parseAddrs(slices.Repeat([]string{"192.0.2.1:1"}, 100)), maxIntroducedAddrs)
	})
}

func TestUsersLeaveStreamsForPackets(t *testing.T) {
	simulate(t, func(w *world) {
		host, a := w.pair()
		host.serveEcho()
		for range maxUserStreams {
			s, err := a.openStream(w.Context(), host.self, echoHeader)
			require.NoError(w, err)
			defer s.Close()
		}
		_, err := a.openStream(w.Context(), host.self, echoHeader)
		assert.ErrorContains(w, err, "the limit")
		a.reaches(host, time.Second)
	})
}

func TestAnOversizedGreetingOrPetitionIsRefused(t *testing.T) {
	simulate(t, func(w *world) {
		host, a := w.pair()
		forward, err := a.open(host.self, forwardHeader)
		require.NoError(w, err)
		require.NoError(w, sendGreeting(forward, &pb.StreamRequest{Port: 1, Ticket: make([]byte, maxPetition)}))
		_, err = forward.Next()
		assert.ErrorContains(w, err, "at most")

		stream, err := a.open(host.self, joinHeader)
		require.NoError(w, err)
		join := newJoinStream(stream, maxWelcome)
		_, err = join.answer()
		require.NoError(w, err)
		require.NoError(w, join.send(&pb.JoinStep{Step: &pb.JoinStep_Request{Request: &pb.JoinPetition{Proof: make([]byte, maxPetition)}}}))
		_, err = join.next()
		assert.Error(w, err, "not even a refusal")
	})
}

func TestKnocksAreBounded(t *testing.T) {
	var g gate
	for i := range 2 * maxKnocks {
		g.knock(identity.ID{byte(i)})
	}
	assert.Len(t, g.knocks, maxKnocks)
}

func TestOneMemberCannotTakeAnExitNodesLookups(t *testing.T) {
	simulate(t, func(w *world) {
		host, a, b := w.twoHomes(api.HostOptions{})
		exit := w.router(host, "gate", exitRoute)
		var waiting atomic.Int64
		answer := make(chan struct{})
		defer close(answer)
		exit.names = &names{core: exit.core, local: func(_ context.Context, query *dns.Msg) (*dns.Msg, error) {
			waiting.Add(1)
			<-answer
			return new(dns.Msg).SetReply(query), nil
		}}
		exit.transport.mux.Handle(lookupHeader, exit.serveLookup)
		ask := func(m *machine) {
			if s, err := m.open(exit.self, lookupHeader); err == nil {
				_ = writeLookup(s, new(dns.Msg).SetQuestion("example.org.", 1)) // it may be refused already
			}
		}
		for range maxLookups + 10 {
			ask(a)
		}
		ask(b)
		time.Sleep(time.Second)
		assert.EqualValues(w, maxLookups+1, waiting.Load())
	})
}
