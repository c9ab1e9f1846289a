package mux

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"golang.org/x/time/rate"
	"google.golang.org/protobuf/proto"

	"tunneld/internal/wire/pb"
	"tunneld/internal/wire/seal"
)

const (
	streamSecretLabel = "tunneld packets psk 2"
	// A stream's handshakes are answered at handshakeRate a second, after a burst of as many.
	handshakeRate = 10
)

var errOutOfTurn = errors.New("a handshake message came out of turn")

// A streamKeying gets keys by handshakes on a packets stream of version 2, which
// repeats what is lost. Either end may begin one, and two may cross:
//
//	begin   ->           the answerer accepts the keys
//	        <- answer    the beginner accepts them, and uses them
//	confirm ->           the answerer uses them
type streamKeying struct {
	pairing *pairing
	stream  *Stream

	begun    atomic.Bool // a handshake of ours is under way
	attempt  atomic.Pointer[seal.Attempt]
	answered *seal.Keys // and not yet confirmed
}

func (k *streamKeying) renew() {
	if !k.begun.Swap(true) {
		k.pairing.help(k.begin)
	}
}

func (k *streamKeying) begin() error {
	k.begun.Store(true)
	secret, err := k.stream.Exporter(streamSecretLabel)
	if err != nil {
		return err
	}
	attempt, message, err := seal.Begin(secret)
	if err != nil {
		return err
	}
	k.attempt.Store(attempt)
	return k.send(&pb.KeyExchange{Begin: message})
}

func (k *streamKeying) send(m *pb.KeyExchange) error {
	message, err := proto.Marshal(m)
	if err != nil {
		return err
	}
	return k.stream.Send(message)
}

// run returns why the stream ended. On one of version 1 it heeds nothing else.
func (k *streamKeying) run() error {
	if k.stream.header.Version == wireGuardHeader.Version {
		// Hiding Discard's ReadFrom spares each peer an 8 KiB buffer that nothing fills.
		_, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, k.stream, make([]byte, 64))
		return cmp.Or(err, io.EOF)
	}
	for limit := rate.NewLimiter(handshakeRate, handshakeRate); ; {
		message, err := k.stream.NextWithin(maxFrame)
		if err != nil {
			return err
		}
		var m pb.KeyExchange
		switch err = proto.Unmarshal(message, &m); {
		case err != nil:
		case m.Packet != nil:
			k.pairing.peer.takeFirst(m.Packet)
		case m.Begin != nil:
			if err = limit.Wait(k.pairing.ctx); err == nil {
				err = k.answer(m.Begin)
			}
		case m.Answer != nil:
			err = k.finish(m.Answer)
		case m.Confirm && k.answered == nil:
			err = errOutOfTurn
		case m.Confirm:
			k.pairing.use(k.answered)
			k.answered = nil
		}
		if err != nil {
			return fmt.Errorf("exchanging keys: %w", err)
		}
	}
}

func (k *streamKeying) answer(message []byte) error {
	secret, err := k.stream.Exporter(streamSecretLabel)
	if err != nil {
		return err
	}
	keys, answer, err := seal.Answer(secret, message)
	if err != nil {
		return err
	}
	k.answered = keys
	k.pairing.receiving.add(keys)
	return k.send(&pb.KeyExchange{Answer: answer})
}

func (k *streamKeying) finish(answer []byte) error {
	attempt := k.attempt.Swap(nil)
	if attempt == nil {
		return errOutOfTurn
	}
	keys, err := attempt.Finish(answer)
	if err != nil {
		return err
	}
	k.pairing.receiving.add(keys)
	err = k.send(&pb.KeyExchange{Confirm: true})
	k.pairing.use(keys)
	k.begun.Store(false)
	return err
}
