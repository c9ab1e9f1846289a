package node

import (
	"context"
	"errors"
	"sync"
	"time"

	"tunneld/internal/pb"
	"tunneld/internal/roster"
	"tunneld/internal/store"
)

// askAgainAfter is the wait before asking for an update that did not apply.
const askAgainAfter = 5 * time.Second

// apply verifies and takes in an update from a server or a peer. The host alone
// can reconcile one that has diverged from its own roster.
func (c *core) apply(update roster.Update) error {
	err := c.enforce(func(r *roster.Roster) (*roster.Roster, error) {
		if c.hosting() {
			return r.Merge(c.key, update, time.Now())
		}
		return r.Apply(update)
	})
	if errors.Is(err, store.ErrPostponed) {
		c.Log.Warn("cannot save the roster", "err", err)
		return nil
	}
	return err
}

// gossip keeps the rosters of linked peers level, so that a change reaches
// everyone who can reach anyone who has it.
func gossip(c *core) topic {
	return func(conv *conversation) func(*pb.Control) {
		s := &rosterSync{core: c, conv: conv, wake: newBell(), announce: true}
		conv.tasks.start(s.tell)
		return func(m *pb.Control) {
			if news := m.GetRoster(); news != nil {
				s.hear(news)
			}
		}
	}
}

// A rosterSync is the gossip with one peer.
type rosterSync struct {
	*core
	conv *conversation
	wake bell

	mu       sync.Mutex
	theirs   *roster.Head // nil until they have said
	announce bool         // send our head even if it has not changed
}

func (s *rosterSync) hear(news *pb.RosterNews) {
	head, err := roster.ParseHead(news.GetHead())
	if err != nil {
		s.Log.Debug("ignored a bad roster head", "peer", s.conv.peer.Short(), "err", err)
		return
	}
	// Note their head first, or the update would be passed back to them.
	s.mu.Lock()
	s.theirs = &head
	s.mu.Unlock()
	defer s.wake.ring()
	if len(news.GetUpdate()) == 0 {
		return
	}
	// A restored host lacks what we have until it has merged our next news.
	err = s.apply(news.GetUpdate())
	if merging := s.conv.peer == s.host && errors.Is(err, roster.ErrDiverged); err != nil && !merging {
		s.Log.Warn("refused a roster update", "peer", s.conv.peer.Short(), "err", err)
		pause(s.conv.tasks.ctx, askAgainAfter)
		s.mu.Lock()
		s.announce = true
		s.mu.Unlock()
	}
}

// tell sends news whenever there is any. A slow peer gets fewer and larger
// updates, so nothing queues up for it.
func (s *rosterSync) tell(ctx context.Context) {
	var told *roster.Roster
	for {
		r, changed := s.ledger.watch()
		if news := s.news(r, r != told); news != nil {
			if s.conv.send(&pb.Control{Body: &pb.Control_Roster{Roster: news}}) != nil {
				return
			}
			told = r
		}
		select {
		case <-changed:
		case <-s.wake:
		case <-ctx.Done():
			return
		}
	}
}

func (s *rosterSync) news(r *roster.Roster, changed bool) *pb.RosterNews {
	s.mu.Lock()
	defer s.mu.Unlock()
	ours := r.Head()
	var update roster.Update
	if s.theirs != nil {
		update = r.Since(*s.theirs)
	}
	if update != nil {
		s.theirs = &ours
	} else if !changed && !s.announce {
		return nil
	}
	s.announce = false
	head, _ := ours.MarshalBinary() // cannot fail
	return &pb.RosterNews{Head: head, Update: update}
}
