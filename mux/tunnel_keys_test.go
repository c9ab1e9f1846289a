package mux

import (
	"math"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"tunneld/identity"
	"tunneld/internal/base/tally"
	"tunneld/internal/wire/pb"
	"tunneld/internal/wire/seal"
)

// Every packet has the same bytes, so two ciphertexts would be equal if they shared a key and a nonce.
func TestNoKeyAndNonceServeTwice(t *testing.T) {
	eachWay(t, func(t *testing.T, a, b *tunnelNode) {
		var mu sync.Mutex
		seen, indexes := map[string]bool{}, map[seal.Index]bool{}
		watch := func(d []byte) bool {
			if address, ok := seal.AddressOf(d); ok && len(d) > seal.Overhead {
				mu.Lock()
				defer mu.Unlock()
				head := string(d[16:][:12]) // of the IP header, before the addresses
				assert.False(t, seen[head])
				seen[head], indexes[address.Index] = true, true
			}
			return false
		}
		bothAtOnce := func() {
			a.other, b.other = b, a
			a.divert.Store(&watch)
			b.divert.Store(&watch)
			for range 2 { // the first may need no keys
				a.emit(0)
				b.emit(0)
				a.expect(0, time.Second)
				b.expect(0, time.Second)
			}
		}
		bothAtOnce()
		for range 3 { // a new pairing on the same link, whose exporter is the same
			a.peer(b.key.ID()).pairing.Load().end(nil)
			time.Sleep(time.Second)
			bothAtOnce()
		}
		for range 10 { // new keys, twice
			time.Sleep(30 * time.Second)
			bothAtOnce()
		}
		b = b.boot()
		a.mux.Reset(b.key.ID())
		synctest.Wait()
		bothAtOnce()
		assert.GreaterOrEqual(t, len(indexes), 2*7)
	})
}

func TestKeysAreRenewedWithoutALoss(t *testing.T) {
	eachWay(t, func(t *testing.T, a, b *tunnelNode) {
		warm(a, b)
		first, pairing := a.keys(), a.peer(b.key.ID()).pairing.Load()
		time.Sleep(renewKeyAge - 10*time.Second)
		for i := range uint32(3000) {
			a.emit(i)
			b.emit(i)
			time.Sleep(testRTT / 4)
			if i >= 4 {
				a.expect(i-4, testRTT)
				b.expect(i-4, testRTT)
			}
		}
		assert.Less(t, max(a.keys().Age(), b.keys().Age()), time.Minute)
		assert.NotNil(t, pairing.receiving.find(first.Index()))
		time.Sleep(time.Minute)
		assert.Nil(t, pairing.receiving.find(first.Index()), "old keys are forgotten")
		assert.NoError(t, pairing.ctx.Err())
	})
}

func TestWornKeysAreRenewedByEitherEndOrBoth(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := tunnelPair(t)
		warm(a, b)
		for _, worn := range [][]*tunnelNode{{a}, {b}, {a, b}, {a, b}} {
			before := []*seal.Keys{a.keys(), b.keys()}
			for _, n := range worn {
				for keys, step := n.keys(), 1; !keys.Worn(); step += step/2 + 1 { // not so far as to spend them
					keys.Reserve(step)
				}
				n.emit(1)
			}
			for _, n := range worn {
				n.other.expect(1, testRTT)
			}
			time.Sleep(2 * testRTT)
			assert.NotContains(t, before, a.keys())
			assert.NotContains(t, before, b.keys())
			warm(a, b)
		}
	})
}

func TestWireGuardsHandshakeIsRepeated(t *testing.T) {
	for name, match := range map[string]func([]byte) bool{
		"initiation":   isInitiation,
		"response":     isResponse,
		"confirmation": func(d []byte) bool { return isSealed(d) && len(d) == seal.Overhead },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				leader, follower := pairOf(t, version1, version1)
				loser := leader
				if name == "response" {
					loser = follower
				}
				left := loser.lose(2, match)
				follower.emit(1)
				leader.expect(1, coldStart+3*firstResendDelay)
				assert.Zero(t, left.Load())

				// The same again when the keys are replaced.
				pairing := leader.peer(follower.key.ID()).pairing.Load()
				time.Sleep(time.Minute)
				warm(leader, follower)
				time.Sleep(55 * time.Second)
				warm(leader, follower)
				left = loser.lose(2, match)
				time.Sleep(20 * time.Second)
				assert.Zero(t, left.Load())
				assert.NoError(t, pairing.ctx.Err())
				assert.Less(t, max(leader.keys().Age(), follower.keys().Age()), 20*time.Second)
			})
		})
	}
}

func TestTunnelBeginsAgainWhenHandshakeStalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		leader, follower := pairOf(t, version1, version1)
		left := leader.lose(math.MaxInt32, isInitiation)
		leader.emit(1)
		time.Sleep(time.Second)
		streams := leader.mux.packetsStreams(follower.key.ID())
		require.Len(t, streams, 1)

		time.Sleep(stallTimeout - time.Second + coldStart)
		require.Error(t, streams[0].Context().Err(), "the stalled pairing lives on")
		left.Store(0)
		follower.expect(1, time.Second)
	})
}

// A follower refuses initiations from a leader whose clock was set back, as if they were lost.
func TestKeysThatCannotBeRenewedServeUntilANewPairing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		leader, follower := pairOf(t, version1, version1)
		warm(leader, follower)
		first := leader.peer(follower.key.ID()).pairing.Load()
		leader.divert.Store(new(func(d []byte) bool { return isInitiation(d) && first.ctx.Err() == nil }))
		for i := range uint32(maxKeyAge / time.Second) {
			time.Sleep(time.Second)
			leader.emit(i)
			follower.expect(i, coldStart)
		}
		assert.Error(t, first.ctx.Err())
	})
}

func TestVersion1HearsFromAReceiverThatHasNothingToSay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := pairOf(t, version1, tunnelKind{})
		warm(a, b)
		left := b.lose(6, isSealed)
		for i := range uint32(60) {
			a.emit(i)
			time.Sleep(time.Second)
		}
		assert.Zero(t, left.Load())
	})
}

func TestAPeerThatRestartedUnnoticedIsReachedAgain(t *testing.T) {
	eachWay(t, func(t *testing.T, a, b *tunnelNode) {
		warm(a, b)
		b = b.boot()
		for range 2*upkeepInterval/time.Second + 2 {
			a.emit(1)
			time.Sleep(time.Second)
		}
		assert.NotEmpty(t, b.dev.out)
	})
}

// offerAs opens a packets stream to n from a third member, whose offer has key.
func offerAs(t *testing.T, n *tunnelNode, h Header, key seal.PublicKey) *Stream {
	third := n.net.start(identity.NewKey())
	n.routes.set(third.self, n.prefix())
	s, err := third.Open(t.Context(), n.key.ID(), h)
	require.NoError(t, err)
	message, err := marshalOffer(terms{key: key})
	require.NoError(t, err)
	require.NoError(t, s.Send(message))
	return s
}

func TestAMemberCannotBlockAPairingByOfferingItsKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := pairOf(t, version1, version1)
		a.emit(1)
		synctest.Wait()
		key := a.peer(b.key.ID()).pairing.Load().wireGuard.PublicKey()
		left := a.lose(math.MaxInt32, func(d []byte) bool { return true })
		offerAs(t, b, wireGuardHeader, key)
		time.Sleep(testRTT)
		left.Store(0)
		b.expect(1, time.Second)

		// Nor can it learn a key that another member will be offered.
		o, err := readOffer(offerAs(t, a, wireGuardHeader, seal.PublicKey{1}))
		require.NoError(t, err)
		assert.NotEqual(t, key, o.key)
	})
}

func TestHandshakesOnAStreamArePaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, _ := tunnelPair(t)
		s := offerAs(t, a, packetsHeader, seal.PublicKey{})
		start, k := time.Now(), &streamKeying{stream: s}
		for range 3 * handshakeRate {
			require.NoError(t, k.begin())
		}
		for range 1 + 3*handshakeRate {
			_, err := s.Next()
			require.NoError(t, err)
		}
		assert.InDelta(t, 2, time.Since(start).Seconds(), 0.1)
	})
}

func TestABadKeyExchangeEndsOnlyItsOwnPairing(t *testing.T) {
	for _, m := range []*pb.KeyExchange{{Confirm: true}, {Answer: []byte("unasked")}, {Begin: []byte("short")}} {
		synctest.Test(t, func(t *testing.T) {
			a, b := tunnelPair(t)
			warm(a, b)
			s := offerAs(t, a, packetsHeader, seal.PublicKey{})
			message, _ := proto.Marshal(m)
			require.NoError(t, s.Send(message))
			time.Sleep(2 * testRTT)
			assert.Error(t, s.Context().Err())
			warm(a, b)
		})
	}
}

func TestForgeriesAreCountedAndCostNoPacket(t *testing.T) {
	eachWay(t, func(t *testing.T, a, b *tunnelNode) {
		warm(a, b)
		a.divert.Store(new(func(d []byte) bool {
			if isSealed(d) {
				ahead, unknown := slices.Clone(d), slices.Clone(d)
				ahead[12]++ // of the counter
				unknown[4]++
				b.mux.Deliver(a.key.ID(), [][]byte{ahead, unknown, append([]byte{1}, make([]byte, 147)...), {4}})
			}
			return false
		}))
		a.emit(1)
		b.expect(1, testRTT)
		assert.Equal(t, 1, b.drops(tally.ForgedSeal))
		assert.Equal(t, 3, b.drops(tally.NoKeys))
	})
}

func TestAReplayedHandshakeEarnsLessThanItsSizeAndNoKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := pairOf(t, version1, version1)
		var said [2][]byte
		for i, n := range []*tunnelNode{a, b} {
			n.divert.Store(new(func(d []byte) bool {
				if isInitiation(d) || isResponse(d) {
					said[i] = slices.Clone(d)
				}
				return false
			}))
		}
		warm(a, b)
		time.Sleep(time.Second)
		for i, n := range []*tunnelNode{b, a} {
			keys := n.keys()
			_, before := n.mux.Traffic(n.other.key.ID())
			n.mux.Deliver(n.other.key.ID(), said[i:i+1])
			time.Sleep(time.Second)
			_, after := n.mux.Traffic(n.other.key.ID())
			assert.Less(t, int(after-before), len(said[i]))
			assert.Same(t, keys, n.keys())
			assert.Equal(t, 1, n.drops(tally.Replayed))
		}
	})
}
