package rendezvous

import (
	"errors"
	"time"

	"tunneld/identity"
	"tunneld/internal/base/task"
	"tunneld/internal/wire/pb"
)

// errWaiting answers a registration that needs an upload first, from this node or another.
var errWaiting = errors.New("waiting for an upload")

// A refill is the wait of a session that has no roster yet. A whole roster takes QUIC,
// so one node of a crowd is asked, and the rest are answered when it is done.
type refill struct {
	asked   identity.ID // most recently
	askedAt time.Time
	waiting map[*binding]*pb.NodeNote
}

// takeUpload merges what came with a note if it joins on to the server's roster,
// and otherwise asks for what does.
func (r *registration) takeUpload(note *pb.NodeNote) error {
	since, err := decodeHead(note.Upload.GetSince())
	if err != nil {
		return errBadRequest
	}
	before := r.server.rosterOf(r.session)
	if note.Upload != nil && (since.IsZero() || before != nil && before.Head().Covers(since)) {
		return r.merge(note.Upload.Update)
	}
	if before != nil || !r.awaitRefill(note) {
		err = r.askFor(r.server.rosterOf(r.session))
	}
	return errors.Join(errWaiting, err)
}

// awaitRefill reports whether the node must wait for another's upload, and if so keeps
// its note, in place of any that the binding had waiting in another session.
func (r *registration) awaitRefill(note *pb.NodeNote) bool {
	s, id := r.session, r.binding.node.id
	busy := len(s.turn) > 0 || !s.merging.TryLock()
	if !busy {
		s.merging.Unlock()
	}
	r.server.mu.Lock()
	defer r.server.mu.Unlock()
	since, again := time.Since(s.refill.askedAt), s.refill.asked == id
	switch {
	case s.roster != nil, again && since < uploadTurn:
		return false
	case r.hosting, !busy && since >= uploadTurn && (!again || since >= 2*uploadTurn):
		s.refill.asked, s.refill.askedAt = id, time.Now()
		delete(s.refill.waiting, r.binding)
		return false
	}
	if s.refill.waiting == nil {
		s.refill.waiting = make(map[*binding]*pb.NodeNote)
	}
	if earlier := r.server.sessions[r.binding.notes.awaited]; earlier != nil {
		delete(earlier.refill.waiting, r.binding)
	}
	s.refill.waiting[r.binding], r.binding.notes.awaited = note, s.id
	return true
}

// expire forgets the notes of bindings that have ended.
func (f *refill) expire() {
	for b := range f.waiting {
		if b.ctx.Err() != nil {
			delete(f.waiting, b)
		}
	}
}

// resume takes up the registrations that waited for a refill, at the pace of news.
func (s *Server) resume(waiting map[*binding]*pb.NodeNote) {
	n := 0
	for b, note := range waiting {
		s.queueRegistration(b, note)
		if n++; n%announceBatch == 0 && !task.Sleep(s.bindings.ctx, 2*announceGap) {
			return
		}
	}
}
