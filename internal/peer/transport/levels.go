package transport

import (
	"fmt"
	"sync"

	"tunneld/identity"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/mux"
)

// CodeTooOld refuses every stream to or from a node below the session's level.
const CodeTooOld = mux.CodeApplication + 1001

// TooOld is that refusal, in words that suit both ends.
func TooOld(r *roster.Roster, peer identity.ID) error {
	text := fmt.Sprintf("this version of tunneld is too old for the session, which is at level %d; upgrade it first", r.Level())
	if m, ok := r.Member(peer); ok {
		text = fmt.Sprintf("the tunneld on %s is too old for the session, which is at level %d; upgrade it there", m.Name, r.Level())
	}
	return &mux.Error{Code: CodeTooOld, Text: text}
}

// Levels holds peers to the session's level, by what they state on each stream. The
// roster would not do: a member must get in to say that it has been upgraded.
type Levels struct {
	roster ledger.View
	linked func(identity.ID) bool

	mu     sync.Mutex
	stated map[identity.ID]roster.Level // by members
}

// Stated returns the level that a member last stated, or 0 if it has had no stream
// with this node.
func (l *Levels) Stated(member identity.ID) roster.Level {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.stated[member]
}

// check reads the roster under the lock, so that either it or follow sees a rise.
func (l *Levels) check(peer identity.ID, stated uint32) error {
	level := max(roster.Level(stated), roster.Level1)
	l.mu.Lock()
	defer l.mu.Unlock()
	r := l.roster.Current()
	if r == nil || r.Removed(peer) { // a removed member is told that instead
		return nil
	}
	if r.Has(peer) {
		l.stated[peer] = level
	}
	if level < r.Level() {
		return TooOld(r, peer)
	}
	return nil
}

// follow returns the members that a rise of the level has left behind.
func (l *Levels) follow(d roster.Diff) (behind []identity.ID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if d.Before != nil && d.Before.Level() < d.After.Level() {
		for id, level := range l.stated {
			if level < d.After.Level() {
				behind = append(behind, id)
			}
		}
	}
	for _, c := range d.Members {
		if c.Is == nil || c.Was != nil && c.Is.Software.Level > max(c.Was.Software.Level, l.stated[c.ID()]) && !l.linked(c.ID()) {
			delete(l.stated, c.ID()) // it is gone, or has been upgraded since
		}
	}
	return behind
}
