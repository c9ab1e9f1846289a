package mux

import (
	"encoding/binary"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.zx2c4.com/wireguard/device"

	"tunneld/internal/base/task"
)

const (
	firstResendDelay = 100 * time.Millisecond
	maxResendDelay   = 800 * time.Millisecond
	// A handshake is given up just before WireGuard would start another.
	stallTimeout = device.RekeyTimeout - 100*time.Millisecond
)

// Each side of a WireGuard session has an index, by which the other addresses
// it. The first in a handshake message is its sender's, and the only one in a
// transport message is its receiver's. A response also has its receiver's.
func firstIndex(message []byte) uint32  { return binary.LittleEndian.Uint32(message[4:]) }
func secondIndex(message []byte) uint32 { return binary.LittleEndian.Uint32(message[8:]) }

// messageType takes in the three reserved bytes, as WireGuard does.
func messageType(message []byte) uint32 { return binary.LittleEndian.Uint32(message) }

func isTransport(d []byte) bool {
	return len(d) >= device.MessageTransportSize && messageType(d) == device.MessageTransportType
}

func isInitiation(d []byte) bool {
	return len(d) == device.MessageInitiationSize && messageType(d) == device.MessageInitiationType
}

func isResponse(d []byte) bool {
	return len(d) == device.MessageResponseSize && messageType(d) == device.MessageResponseType
}

func isCookie(d []byte) bool {
	return len(d) == device.MessageCookieReplySize && messageType(d) == device.MessageCookieReplyType
}

// A handshake watches WireGuard's messages to and from one peer, and makes a
// lost one cost a tenth of a second instead of five.
//
// Only the leader initiates. It repeats its initiation until WireGuard sends
// with new keys; the follower repeats its response until it sees them used.
// WireGuard would refuse these repeats as replays, so they are answered here.
type handshake struct {
	leads   bool
	changed task.Signal // asks for a poll

	pending atomic.Bool      // a handshake is under way; written under mu
	indexes [3]atomic.Uint32 // ours, newest first; written under mu

	mu sync.Mutex
	handshakeState
}

type handshakeState struct {
	begun     bool      // WireGuard knows the peer
	early     []byte    // an initiation that came before it did
	kept      []byte    // our latest initiation or response
	remote    uint32    // the follower's index in the keys that the leader uses
	keyed     time.Time // when a handshake last completed
	confirm   bool      // the follower has not seen the new keys used
	unheard   bool      // the follower's WireGuard wants a handshake
	deadline  time.Time
	resendAt  time.Time
	resendGap time.Duration
}

// A handshakeStep is what a handshake asks of its owner.
type handshakeStep struct {
	resend  []byte
	confirm bool // send a keepalive
	stalled bool
	keyed   time.Time
	next    time.Time // when to poll again; zero for no need
}

// begin returns an initiation that overtook the peer's offer, if one did.
func (h *handshake) begin() (early []byte) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.begun = true
	h.startLocked(nil)
	return h.early
}

func (h *handshake) reset() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.handshakeState = handshakeState{}
	h.pending.Store(false)
}

func (h *handshake) startLocked(kept []byte) {
	now := time.Now()
	h.kept = kept
	h.deadline = now.Add(stallTimeout)
	h.resendAt, h.resendGap = now.Add(firstResendDelay), firstResendDelay
	h.pending.Store(true)
	h.changed.Notify()
}

func (h *handshake) finishLocked() {
	h.keyed = time.Now()
	h.pending.Store(false)
	h.changed.Notify()
}

// owns reports whether a transport message is addressed to one of the sets of
// keys, at most three, that WireGuard has for this peer.
func (h *handshake) owns(message []byte) bool {
	index := firstIndex(message)
	for i := range h.indexes {
		if h.indexes[i].Load() == index {
			return index != 0 // which marks an unused place
		}
	}
	return false
}

// sending reports whether a message from WireGuard should go out.
func (h *handshake) sending(message []byte) bool {
	if isTransport(message) && (!h.leads || !h.pending.Load()) {
		return true
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case isInitiation(message) && !h.leads:
		h.unheard = true
		h.changed.Notify()
		return false
	case isInitiation(message), isResponse(message):
		for i := len(h.indexes) - 1; i > 0; i-- {
			h.indexes[i].Store(h.indexes[i-1].Load())
		}
		h.indexes[0].Store(firstIndex(message))
		h.startLocked(slices.Clone(message))
	case isTransport(message) && firstIndex(message) != h.remote:
		h.remote = firstIndex(message)
		h.finishLocked()
	}
	return true
}

// receivedTransport notes a transport message that this peer owns.
func (h *handshake) receivedTransport(message []byte) {
	if h.leads || !h.pending.Load() {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.kept != nil && firstIndex(message) == firstIndex(h.kept) {
		h.finishLocked()
	}
}

// received reports whether WireGuard should see a message other than a
// transport message. The message is not yet authenticated.
func (h *handshake) received(message []byte) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case isInitiation(message) && !h.leads:
		if !h.begun {
			h.early = slices.Clone(message)
			return false
		}
		if h.kept == nil || firstIndex(message) != secondIndex(h.kept) {
			return true
		}
		h.resendAt = time.Now()
		h.changed.Notify()
	case isResponse(message) && h.leads:
		if h.kept == nil || secondIndex(message) != firstIndex(h.kept) {
			return false
		}
		if h.pending.Load() {
			return true
		}
		h.confirm = true
		h.changed.Notify()
	}
	return isCookie(message)
}

func (h *handshake) poll() handshakeStep {
	h.mu.Lock()
	defer h.mu.Unlock()
	step := handshakeStep{confirm: h.confirm, stalled: h.unheard, keyed: h.keyed}
	h.confirm = false
	if !h.pending.Load() {
		return step
	}
	now := time.Now()
	step.stalled = step.stalled || !now.Before(h.deadline)
	if !now.Before(h.resendAt) {
		step.resend = h.kept
		h.resendGap = min(2*h.resendGap, maxResendDelay)
		h.resendAt = now.Add(h.resendGap)
	}
	step.next = h.resendAt
	if h.deadline.Before(step.next) {
		step.next = h.deadline
	}
	return step
}

// keyAge is zero until there are keys.
func (h *handshake) keyAge() time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.keyed.IsZero() {
		return 0
	}
	return time.Since(h.keyed)
}
