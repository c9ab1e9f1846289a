package mux

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"tunneld/internal/wire/seal"
)

const (
	packetsIdleTime = 2 * time.Minute
	upkeepInterval  = 10 * time.Second
	// stallTimeout is how long the first handshake may take.
	stallTimeout = 5 * time.Second

	// The node with the lower ID renews keys at renewKeyAge, and the other if that has
	// not happened an upkeep or two later. A pairing that cannot ends at staleKeyAge.
	renewKeyAge = 2 * time.Minute
	staleKeyAge = renewKeyAge + 4*upkeepInterval
	maxKeyAge   = 3 * time.Minute
	// maxKeys allows for two handshakes that cross, twice running.
	maxKeys = 4
)

var (
	errPacketsIdle      = errors.New("no packets for a while")
	errHandshakeStalled = errors.New("the handshake stalled")
	errOffersDiffer     = errors.New("the peer has begun again")
)

// A keying is a source of keys for a pairing. It first has the pairing accept each
// set, and has it use them once the peer is known to accept them too.
type keying interface {
	// renew begins a handshake, unless one is under way. It does not block.
	renew()
}

// A pairing lasts from the swap of offers until a stream ends, the handshake stalls,
// or packets stop. Whatever goes wrong, the cure is a new pairing, with new keys.
//
// When both nodes open a stream at once, both streams carry the same offers,
// so the pairing keeps both and there is no tie to break.
type pairing struct {
	peer    *tunnelPeer
	nonce   uint64
	leads   bool // this node has the lower ID
	ctx     context.Context
	end     context.CancelCauseFunc
	helpers sync.WaitGroup

	wireGuard *wireGuardKeying
	receiving keyRing
	usable    chan *seal.Keys

	// These belong to run.
	first    *offer // nil until one has come
	keying   keying // that of the first
	stalled  <-chan time.Time
	sending  *seal.Keys
	lastUsed time.Time
}

func newPairing(ctx context.Context, p *tunnelPeer) *pairing {
	pr := &pairing{peer: p, nonce: rand.Uint64(), leads: p.tunnel.mux.arbitrates(p.id), usable: make(chan *seal.Keys), lastUsed: time.Now()}
	pr.ctx, pr.end = context.WithCancelCause(ctx)
	pr.wireGuard = newWireGuardKeying(pr)
	p.pairing.Store(pr)
	return pr
}

// run answers first, or opens a stream if that is nil. It returns why the
// pairing ended, or else the offer that supersedes it.
func (pr *pairing) run(first *offer) (next *offer, err error) {
	defer pr.close()
	answers := make(chan *offer, 1)
	if first != nil {
		pr.adopt(first)
	} else {
		pr.help(func() error { return pr.open(answers) })
	}
	upkeep := time.NewTicker(upkeepInterval)
	defer upkeep.Stop()
	for pr.ctx.Err() == nil {
		select {
		case o := <-pr.peer.offers:
			if !pr.agrees(o) {
				return o, nil
			}
			pr.adopt(o)
		case o := <-answers:
			pr.adopt(o)
		case pr.sending = <-pr.usable:
			pr.stalled = nil
			pr.peer.tunnel.release(pr.peer, pr.sending)
		case <-pr.stalled:
			pr.end(errHandshakeStalled)
		case <-upkeep.C:
			pr.upkeep()
		case <-pr.peer.wake:
		case <-pr.ctx.Done():
		}
		pr.check()
	}
	return nil, context.Cause(pr.ctx)
}

// help runs work in the background, and ends the pairing if it fails.
func (pr *pairing) help(work func() error) {
	pr.helpers.Go(func() {
		if err := work(); err != nil {
			pr.end(err)
		}
	})
}

func (pr *pairing) close() {
	pr.peer.sending.Store(nil)
	pr.peer.pairing.Store(nil)
	pr.end(nil)
	pr.helpers.Wait()
}

// open sends the offer, the first packet and the beginning of a handshake right behind
// the stream's header. A node that speaks only version 1 heeds only the offer.
func (pr *pairing) open(answers chan<- *offer) error {
	ctx, cancel := context.WithTimeout(pr.ctx, offerTimeout)
	defer cancel()
	t := pr.peer.tunnel
	var begun *streamKeying
	var failure error
	s, err := t.mux.open(ctx, pr.peer.id, t.header, func(s *Stream) {
		begun = &streamKeying{pairing: pr, stream: s}
		failure = cmp.Or(pr.sendOffer(s), begun.sendFirst(0), begun.begin())
	})
	if err == nil { // a refusal says more than the write that it broke
		err = failure
	}
	var o *offer
	if err == nil {
		o, err = readOffer(s)
	}
	if err != nil {
		return fmt.Errorf("opening: %w", err)
	}
	o.begun = begun
	answers <- o
	return nil
}

// sendOffer also makes the pairing s's owner.
func (pr *pairing) sendOffer(s *Stream) error {
	context.AfterFunc(pr.ctx, func() { s.Close() })
	message, err := marshalOffer(terms{key: pr.wireGuard.PublicKey(), nonce: pr.nonce, trains: pr.peer.tunnel.runs.TCP})
	if err != nil {
		return err
	}
	return s.Send(message)
}

func (pr *pairing) agrees(o *offer) bool { return pr.first == nil || pr.first.terms == o.terms }

// adopt ties the pairing's life to o's stream, and answers o unless it is the answer.
func (pr *pairing) adopt(o *offer) {
	if !pr.agrees(o) {
		pr.end(errOffersDiffer)
		return
	}
	pr.peer.traffic.Store(o.stream.counters())
	stream := o.begun
	if stream == nil {
		stream = &streamKeying{pairing: pr, stream: o.stream}
	}
	if pr.first == nil {
		pr.first, pr.keying, pr.stalled = o, stream, time.After(stallTimeout)
		if o.version == wireGuardHeader.Version {
			pr.keying = pr.wireGuard
			pr.help(func() error { return pr.wireGuard.run(o.terms) })
		}
	}
	pr.help(func() error {
		if o.begun == nil {
			if err := pr.sendOffer(o.stream); err != nil {
				return err
			}
			if o.version != wireGuardHeader.Version {
				pr.help(stream.sendFirstBack)
			}
		}
		return stream.run()
	})
}

// use has packets sealed with keys from now on.
func (pr *pairing) use(keys *seal.Keys) {
	select {
	case pr.usable <- keys:
	case <-pr.ctx.Done():
	}
}

// check ends a pairing that cannot go on, and keeps the keys of one that can fresh.
func (pr *pairing) check() {
	renewAt := renewKeyAge
	if !pr.leads {
		renewAt += 2 * upkeepInterval
	}
	switch keys := pr.sending; {
	case len(pr.peer.tunnel.router.Prefixes(pr.peer.id)) == 0:
		pr.end(errNoPrefixes)
	case keys == nil || pr.ctx.Err() != nil:
	case keys.Age() >= staleKeyAge:
		pr.end(errHandshakeStalled)
	case keys.Age() >= renewAt || keys.Worn():
		pr.keying.renew()
	}
}

func (pr *pairing) upkeep() {
	pr.receiving.expire()
	sent, heard := pr.peer.sent.Swap(false), pr.peer.heard.Swap(false)
	switch {
	case sent || heard:
		pr.lastUsed = time.Now()
	case time.Since(pr.lastUsed) >= packetsIdleTime:
		pr.end(errPacketsIdle)
	}
	switch {
	case pr.sending == nil:
	case heard && !pr.sending.Labelled():
		pr.wireGuard.keepAlive(pr.sending)
	case sent && !heard: // a peer that has lost the link will say so
		pr.first.stream.link.probeSoon()
	}
}

// A keyRing holds the keys that a peer may be sealing with.
type keyRing struct {
	added atomic.Uint32
	keys  [maxKeys]atomic.Pointer[seal.Keys]
}

// add puts keys in place of the oldest.
func (r *keyRing) add(keys *seal.Keys) { r.keys[r.added.Add(1)%maxKeys].Store(keys) }

func (r *keyRing) find(index seal.Index) *seal.Keys {
	for i := range r.keys {
		if keys := r.keys[i].Load(); keys != nil && keys.Index() == index {
			return keys
		}
	}
	return nil
}

func (r *keyRing) expire() {
	for i := range r.keys {
		if keys := r.keys[i].Load(); keys != nil && keys.Age() >= maxKeyAge {
			r.keys[i].CompareAndSwap(keys, nil)
		}
	}
}
