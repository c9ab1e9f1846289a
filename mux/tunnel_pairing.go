package mux

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"time"

	"golang.zx2c4.com/wireguard/device"
)

const (
	packetsIdleTime = 2 * time.Minute
	upkeepInterval  = 10 * time.Second
	// Keys this old should have been replaced, and would expire before the
	// next upkeep but one.
	staleKeyAge = device.RejectAfterTime - 2*upkeepInterval
)

var (
	errPacketsIdle      = errors.New("no packets for a while")
	errHandshakeStalled = errors.New("the WireGuard handshake stalled")
	errOffersDiffer     = errors.New("the peer has begun again")
)

// A pairing is one life of a peer inside WireGuard: from the swap of offers
// until a stream ends, the handshake stalls, or packets stop. Whatever goes
// wrong, the cure is a new pairing, which forgets all that WireGuard knew.
//
// When both nodes open a stream at once, both streams carry the same offers,
// so the pairing keeps both and there is no tie to break.
type pairing struct {
	peer    *tunnelPeer
	nonce   uint64
	ctx     context.Context
	end     context.CancelCauseFunc
	helpers sync.WaitGroup

	terms    terms        // the peer's, once wg is set
	wg       *device.Peer // nil until an offer has come
	flowed   bool         // a handshake has completed
	lastUsed time.Time
}

func newPairing(p *tunnelPeer) *pairing {
	pr := &pairing{peer: p, nonce: rand.Uint64(), lastUsed: time.Now()}
	pr.ctx, pr.end = context.WithCancelCause(p.tunnel.ctx)
	return pr
}

// run answers first, or opens a stream if that is nil. It returns why the
// pairing ended, or else the offer that supersedes it.
func (pr *pairing) run(first *offer) (next *offer, err error) {
	defer pr.close()
	answers := make(chan *offer, 1)
	if first != nil {
		pr.answer(first)
	} else {
		pr.helpers.Go(func() { pr.open(answers) })
	}
	upkeep := time.NewTicker(upkeepInterval)
	defer upkeep.Stop()
	var resend <-chan time.Time
	for pr.ctx.Err() == nil {
		select {
		case o := <-pr.peer.offers:
			if !pr.agrees(o) {
				return o, nil
			}
			pr.answer(o)
		case o := <-answers:
			pr.adopt(o)
		case <-upkeep.C:
			pr.upkeep()
		case <-pr.peer.wake:
		case <-resend:
		case <-pr.ctx.Done():
		}
		resend = pr.advance()
	}
	return nil, context.Cause(pr.ctx)
}

func (pr *pairing) close() {
	t := pr.peer.tunnel
	t.suspend(pr.peer)
	pr.end(nil)
	if pr.wg != nil {
		t.engine.remove(pr.terms.key)
	}
	pr.peer.shake.reset()
	pr.helpers.Wait()
}

func (pr *pairing) open(answers chan<- *offer) {
	o, err := pr.exchange()
	if err != nil {
		pr.end(fmt.Errorf("opening: %w", err))
		return
	}
	answers <- o
}

func (pr *pairing) exchange() (*offer, error) {
	ctx, cancel := context.WithTimeout(pr.ctx, offerTimeout)
	defer cancel()
	s, err := pr.peer.tunnel.mux.Open(ctx, pr.peer.id, packetsHeader)
	if err != nil {
		return nil, err
	}
	if err := pr.sendOffer(s); err != nil {
		return nil, err
	}
	return readOffer(s)
}

// sendOffer also makes the pairing s's owner.
func (pr *pairing) sendOffer(s *Stream) error {
	context.AfterFunc(pr.ctx, func() { s.Close() })
	t := pr.peer.tunnel
	message, err := marshalOffer(terms{key: t.engine.publicKey, nonce: pr.nonce, trains: t.device.trains})
	if err != nil {
		return err
	}
	return s.Send(message)
}

// answer adopts o before it replies, so that WireGuard expects the handshake
// that the reply sets off.
func (pr *pairing) answer(o *offer) {
	pr.adopt(o)
	pr.helpers.Go(func() {
		if err := pr.sendOffer(o.stream); err != nil {
			pr.end(err)
		}
	})
}

func (pr *pairing) agrees(o *offer) bool { return pr.wg == nil || pr.terms == o.terms }

// adopt ties the pairing's life to o's stream.
func (pr *pairing) adopt(o *offer) {
	if !pr.agrees(o) {
		pr.end(errOffersDiffer)
		return
	}
	pr.peer.traffic.Store(o.stream.counters())
	pr.helpers.Go(func() {
		// Later releases may say more on the stream.
		// Hiding Discard's ReadFrom spares each peer an 8 KiB buffer that nothing fills.
		_, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, o.stream, make([]byte, 64))
		pr.end(cmp.Or(err, io.EOF))
	})
	if pr.wg == nil {
		pr.install(o.terms)
	}
}

func (pr *pairing) install(terms terms) {
	p := pr.peer
	wg, err := p.tunnel.engine.add(p.id, terms)
	if err != nil {
		pr.end(err)
		return
	}
	pr.terms, pr.wg = terms, wg
	p.trains.Store(terms.trains)
	if early := p.shake.begin(); early != nil {
		p.tunnel.bind.inbox.put(&p.endpoint, early)
	}
	pr.initiate()
}

func (pr *pairing) initiate() {
	if !pr.peer.shake.leads {
		return
	}
	if err := pr.wg.SendHandshakeInitiation(false); err != nil {
		pr.end(err)
	}
}

// advance does what the handshake needs now, and returns when to ask again.
func (pr *pairing) advance() <-chan time.Time {
	p := pr.peer
	if len(p.tunnel.router.Prefixes(p.id)) == 0 {
		pr.end(errNoPrefixes)
	}
	step := p.shake.poll()
	if step.stalled {
		pr.end(errHandshakeStalled)
		return nil
	}
	if step.resend != nil {
		p.send(step.resend)
	}
	if step.confirm {
		pr.wg.SendKeepalive()
	}
	if !pr.flowed && !step.keyed.IsZero() {
		pr.flowed = true
		p.tunnel.release(p)
	}
	if step.next.IsZero() {
		return nil
	}
	return time.After(time.Until(step.next))
}

// upkeep ends an idle pairing, and keeps the keys of a busy one fresh. Left to
// itself WireGuard lets keys expire in a lull, and then queues packets without
// a useful limit until it has new ones.
func (pr *pairing) upkeep() {
	if pr.peer.used.Swap(false) {
		pr.lastUsed = time.Now()
	}
	switch age := pr.peer.shake.keyAge(); {
	case time.Since(pr.lastUsed) >= packetsIdleTime:
		pr.end(errPacketsIdle)
	case age >= staleKeyAge:
		pr.end(errHandshakeStalled)
	case age >= device.RekeyAfterTime:
		pr.initiate()
	}
}
