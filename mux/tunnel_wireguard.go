package mux

import (
	"slices"
	"sync/atomic"
	"time"

	"tunneld/internal/base/tally"
	"tunneld/internal/wire/seal"
)

const (
	// A handshake message that has no answer is repeated, at gaps that double between these.
	firstResendDelay = 100 * time.Millisecond
	maxResendDelay   = 800 * time.Millisecond

	maxWaitingHandshakes = 8
)

// A wireGuardKeying gets keys by WireGuard's handshake, beside a packets stream of
// version 1. Only the leader initiates. It repeats its initiation until it has a
// response, and the follower repeats its response until it sees the keys in use.
type wireGuardKeying struct {
	*seal.WireGuard
	pairing  *pairing
	messages chan []byte // which may overtake the peer's offer
	renewal  chan struct{}
	begun    atomic.Bool // a handshake of ours is under way

	// These belong to run.
	latest   *seal.Keys
	repeated []byte
	gap      time.Duration
	resend   <-chan time.Time
}

func newWireGuardKeying(pr *pairing) *wireGuardKeying {
	return &wireGuardKeying{
		WireGuard: seal.NewWireGuard(), pairing: pr,
		messages: make(chan []byte, maxWaitingHandshakes), renewal: make(chan struct{}, 1),
	}
}

// take borrows a datagram, and reports whether it was a message that there is room for.
func (k *wireGuardKeying) take(datagram []byte) bool {
	if !k.Addressed(datagram) {
		return false
	}
	select {
	case k.messages <- slices.Clone(datagram):
		return true
	default:
		return false
	}
}

func (k *wireGuardKeying) renew() {
	if k.pairing.leads && !k.begun.Swap(true) {
		k.renewal <- struct{}{}
	}
}

func (k *wireGuardKeying) run(peer terms) error {
	k.Meet(peer.key, peer.preshared)
	k.renew()
	for pr := k.pairing; ; {
		var used <-chan struct{}
		if !pr.leads && k.repeated != nil {
			used = k.latest.Used()
		}
		select {
		case <-k.renewal:
			initiation, err := k.Initiate()
			if err != nil {
				return err
			}
			k.repeat(initiation, firstResendDelay)
		case message := <-k.messages:
			if pr.leads {
				k.finish(message)
			} else if keys, response, err := k.Respond(message); err == nil {
				k.latest = keys
				pr.receiving.add(keys)
				k.repeat(response, firstResendDelay)
			} else {
				pr.peer.tunnel.counters.Drop(tally.Replayed, 1) // or from a clock that was set back
			}
		case <-used:
			k.repeated, k.resend = nil, nil
			pr.use(k.latest)
		case <-k.resend:
			k.repeat(k.repeated, min(2*k.gap, maxResendDelay))
		case <-pr.ctx.Done():
			return nil
		}
	}
}

// repeat sends a message now, and again after gap.
func (k *wireGuardKeying) repeat(message []byte, gap time.Duration) {
	k.repeated, k.gap, k.resend = message, gap, time.After(gap)
	k.pairing.peer.send([][]byte{message}, len(message))
}

// finish shows the follower that the latest keys are in use, each time that it responds.
func (k *wireGuardKeying) finish(response []byte) {
	if keys, err := k.Finish(response); err == nil {
		k.latest, k.repeated, k.resend = keys, nil, nil
		k.pairing.receiving.add(keys)
		k.pairing.use(keys)
		k.begun.Store(false)
	} else {
		k.pairing.peer.tunnel.counters.Drop(tally.Replayed, 1)
	}
	if k.latest != nil {
		k.keepAlive(k.latest)
	}
}

// keepAlive sends an empty packet. WireGuard gives up keys under which it has sent for
// 15 s and heard nothing.
func (k *wireGuardKeying) keepAlive(keys *seal.Keys) {
	if counter, ok := keys.Reserve(1); ok {
		k.pairing.peer.send([][]byte{keys.Seal(nil, counter, seal.Label{}, nil)}, seal.Overhead)
	}
}
