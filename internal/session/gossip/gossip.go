// Package gossip keeps the rosters of linked members level, so that a change
// reaches everyone who can reach anyone who has it.
package gossip

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"tunneld/internal/base/task"
	"tunneld/internal/peer/control"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/internal/wire/pb"
)

// askAgainAfter is the wait before asking for an update that did not apply.
const askAgainAfter = 5 * time.Second

// A Ledger is a roster that takes updates from others.
type Ledger interface {
	ledger.View
	Apply(roster.Update) error
}

// Topic returns the topic on which l's roster travels.
func Topic(l Ledger, log *slog.Logger) control.Topic {
	return func(conv *control.Conversation) func(*pb.Control) {
		e := &exchange{ledger: l, log: log, conv: conv, wake: task.NewSignal(), announce: true}
		conv.Tasks.Go(e.tell)
		return func(m *pb.Control) {
			if news := m.GetRoster(); news != nil {
				e.hear(news)
			}
		}
	}
}

// An exchange is the gossip with one peer.
type exchange struct {
	ledger Ledger
	log    *slog.Logger
	conv   *control.Conversation
	wake   task.Signal

	// refused is the head of their last update, if we could not take it. We answer that
	// once, or two sides of a dispute would trade updates without end.
	refused roster.Head

	mu       sync.Mutex
	theirs   *roster.Head // nil until they have said
	announce bool         // send our head even if it has not changed
}

func (e *exchange) hear(news *pb.RosterNews) {
	head, err := roster.ParseHead(news.GetHead())
	if err != nil {
		e.log.Debug("ignored a bad roster head", "peer", e.conv.Peer.Short(), "err", err)
		return
	}
	if len(news.GetUpdate()) == 0 || !head.Equal(e.refused) {
		e.note(head) // first, or the update would be passed back to them
	}
	defer e.wake.Notify()
	if len(news.GetUpdate()) == 0 {
		return
	}
	err = e.ledger.Apply(news.GetUpdate())
	if e.refused = (roster.Head{}); err != nil && head.Level() > roster.Level1 {
		e.refused = head
	}
	signer := e.ledger.Host()
	if fork, ok := errors.AsType[*roster.ForkError](err); ok {
		signer = fork.Admin
	}
	switch {
	case errors.Is(err, roster.ErrDiverged) && e.conv.Peer == signer && e.ledger.Current().Role(signer) == roster.RoleFull:
		// It lacks what we have until it has merged our next news, which may have to be whole.
		if ours := e.ledger.Current().Head(); head.Covers(ours) || ours.Level() > roster.Level1 {
			e.note(roster.Head{})
		}
	case errors.Is(err, roster.ErrDiverged) && head.Level() > roster.Level1, errors.Is(err, roster.ErrDuel), errors.Is(err, roster.ErrRevoked):
		e.log.Debug("refused a roster update", "peer", e.conv.Peer.Short(), "err", err) // asking again would bring the same
	case err != nil:
		e.log.Warn("refused a roster update", "peer", e.conv.Peer.Short(), "err", err)
		task.Sleep(e.conv.Tasks.Context(), askAgainAfter)
		e.mu.Lock()
		e.announce = true
		e.mu.Unlock()
	}
}

func (e *exchange) note(theirs roster.Head) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.theirs = &theirs
}

// tell sends news whenever there is any. A slow peer gets fewer and larger
// updates, so nothing queues up for it.
func (e *exchange) tell(ctx context.Context) {
	var told *roster.Roster
	for {
		r, changed := e.ledger.Watch()
		if news := e.news(r, r != told); news != nil {
			if e.conv.Send(&pb.Control{Body: &pb.Control_Roster{Roster: news}}) != nil {
				return
			}
			told = r
		}
		select {
		case <-changed:
		case <-e.wake:
		case <-ctx.Done():
			return
		}
	}
}

func (e *exchange) news(r *roster.Roster, changed bool) *pb.RosterNews {
	e.mu.Lock()
	defer e.mu.Unlock()
	ours := r.Head()
	var update roster.Update
	if e.theirs != nil {
		update = r.Since(*e.theirs)
	}
	if update != nil {
		e.theirs = &ours
	} else if !changed && !e.announce {
		return nil
	}
	e.announce = false
	head, _ := ours.MarshalBinary() // cannot fail
	return &pb.RosterNews{Head: head, Update: update}
}
