package rendezvous

import (
	"context"
	"errors"
	"sync/atomic"

	"golang.zx2c4.com/wireguard/replay"

	"tunneld/identity"
	"tunneld/internal/base/tally"
	"tunneld/internal/wire/pb"
)

// A mailbox is the server's end of a binding's notes. The fields from seen on are
// under Server.mu.
type mailbox struct {
	in, out noteKey
	serial  atomic.Uint64

	seen        replay.Filter
	feed        *noteFeed    // or nil
	next        *pb.NodeNote // the latest registration, until it is taken up
	latest      uint64       // its counter
	registering bool
	awaited     identity.Session // the last whose refill it has waited for
}

func (s *Server) receiveNote(datagram []byte, from route) {
	s.mu.RLock()
	b := s.bindings.at(from)
	s.mu.RUnlock()
	if b == nil {
		s.counters.Drop(tally.UnboundSender, 1)
		return
	}
	note := new(pb.NodeNote)
	if !b.notes.in.open(datagram, note) {
		s.counters.Drop(tally.BadFrame, 1)
		return
	}
	switch feed, fresh := s.takeNote(b, note); {
	case !fresh:
	case note.Request == nil:
		if feed != nil {
			feed.acknowledge(note.Received)
		}
	case !b.requests.Allow():
		s.counters.Drop(tally.RateLimit, 1)
	case registrationOf(note.Request) != nil:
		s.queueRegistration(b, note)
	default:
		var answer draft
		s.sendAnswer(b, note, &answer, s.answer(b, note.Request, &answer, maxNotedPresence))
	}
}

// takeNote reports whether a note is new, and acts on one that ends something. It
// returns the feed that the note is about, if any.
func (s *Server) takeNote(b *binding, note *pb.NodeNote) (feed *noteFeed, fresh bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if b.boot.binding != b || !b.notes.seen.ValidateCounter(note.Counter, ^uint64(0)) {
		return nil, false
	}
	if note.Goodbye && note.Counter > b.notes.latest { // else a later Client has the binding
		s.bindings.end(b)
	}
	if feed = b.notes.feed; feed == nil || feed.exchange != note.Exchange {
		return nil, true
	}
	if note.Closed {
		b.notes.feed = nil
	}
	return b.notes.feed, true
}

// queueRegistration keeps the work, which may verify signatures, from the goroutine
// that relays. A binding's registrations are taken one at a time, and only the latest waits.
func (s *Server) queueRegistration(b *binding, note *pb.NodeNote) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if b.ctx.Err() != nil || note.Counter < b.notes.latest {
		return
	}
	b.notes.next, b.notes.latest = note, note.Counter
	if b.notes.registering {
		return
	}
	b.notes.registering = true
	s.serving.Go(func() {
		for note := s.nextRegistration(b); note != nil; note = s.nextRegistration(b) {
			s.registerByNote(b, note)
		}
	})
}

// nextRegistration also ends the feed that the registration replaces. It skips a
// repeat of the one that has the feed.
func (s *Server) nextRegistration(b *binding) *pb.NodeNote {
	s.mu.Lock()
	defer s.mu.Unlock()
	note, feed := b.notes.next, b.notes.feed
	b.notes.next = nil
	if note == nil || feed != nil && feed.exchange == note.Exchange {
		b.notes.registering = false
		return nil
	}
	b.notes.feed = nil
	return note
}

func (s *Server) registerByNote(b *binding, note *pb.NodeNote) {
	var answer draft
	r, err := s.newRegistration(b, note.Request, &answer)
	if err != nil {
		s.sendAnswer(b, note, &answer, err)
		return
	}
	pt, err := r.admit(b.ctx, func(context.Context, bool) error { return r.takeUpload(note) })
	if err != nil {
		s.sendAnswer(b, note, &answer, r.end(err))
		return
	}
	feed := &noteFeed{registration: r, participant: pt, exchange: note.Exchange, preface: answer.replies, acknowledged: r.progress}
	s.mu.Lock()
	b.notes.feed = feed
	s.mu.Unlock()
	feed.push()
}

// sendAnswer answers a request once. If that is lost, the node asks again.
func (s *Server) sendAnswer(b *binding, request *pb.NodeNote, answer *draft, err error) {
	s.sendMessage(b, s.message(b, request.Exchange, answer, err))
}

// message returns the replies in d, followed by the refusal in err if there is one.
func (s *Server) message(b *binding, exchange uint64, d *draft, err error) *pb.ServerNote {
	m := &pb.ServerNote{Exchange: exchange, Serial: b.notes.serial.Add(1)}
	if m.TooLarge = errors.Is(err, errTooLarge) || s.refuse(b, d, err) != nil; !m.TooLarge {
		m.Replies = d.replies
	}
	return m
}

// sendMessage sends m in parts, and uses it up. It returns how many there were.
func (s *Server) sendMessage(b *binding, m *pb.ServerNote) int {
	replies := m.Replies
	m.LastPart = uint32(max(len(replies)-1, 0) / partSize)
	for ; m.Part <= m.LastPart; m.Part++ {
		n := min(len(replies), partSize)
		m.Replies, replies = replies[:n], replies[n:]
		s.sendTo(b.number, b.notes.out.seal(m))
	}
	return int(m.Part)
}

// sayGoodbye tells the nodes that are registered by note that the server is stopping.
func (s *Server) sayGoodbye() {
	var feeds []*noteFeed
	s.mu.Lock()
	for _, b := range s.bindings.byNumber {
		if b.notes.feed != nil {
			feeds = append(feeds, b.notes.feed)
		}
	}
	s.mu.Unlock()
	for _, f := range feeds {
		s.sendMessage(f.binding, &pb.ServerNote{Exchange: f.exchange, Serial: f.binding.notes.serial.Add(1), Goodbye: true})
	}
}
