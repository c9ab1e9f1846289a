package store

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"slices"

	"go.etcd.io/bbolt"

	"tunneld/identity"
	"tunneld/internal/session/roster"
)

// History returns the events that this machine has logged as an admin, oldest first: all,
// or those of some kinds. Other members have only [roster.Roster.History].
func (s *Store) History(kinds ...roster.EventKind) (events []roster.Event, err error) {
	// Most of the cost is in decoding, which a look at the text can spare.
	var marks [][]byte
	for _, kind := range kinds {
		marks = append(marks, []byte(`"kind":"`+kind+`"`))
	}
	err = s.view(func(tx *bbolt.Tx) error {
		return history.each(tx, func(_, text []byte) error {
			if marks != nil && !slices.ContainsFunc(marks, func(mark []byte) bool { return bytes.Contains(text, mark) }) {
				return nil
			}
			events = append(events, roster.Event{})
			return json.Unmarshal(text, &events[len(events)-1])
		})
	})
	roster.SortLog(events)
	return events, err
}

// AddHistory adds events that this machine has seen signed. Repeats are stored once.
func (s *Store) AddHistory(events []roster.Event) error {
	return s.update(func(tx *bbolt.Tx) error { return putSigned(tx, s.verified.Load(), events) })
}

// AddHearsay adds events from another log, which a thief may have written under any
// admin's name. So [Store.RemovedBy] names nobody for their removals.
func (s *Store) AddHearsay(events []roster.Event) error {
	return s.update(func(tx *bbolt.Tx) error { return putHearsay(tx, events) })
}

func putHearsay(tx *bbolt.Tx, events []roster.Event) error {
	return errors.Join(noteRemoved(tx, removedIn(events)), putEvents(tx, events))
}

func eventKey(e roster.Event) []byte {
	return bigEndian(e.Epoch, e.Seq, uint64(e.Time.Unix()))
}

func bigEndian(numbers ...uint64) (b []byte) {
	for _, n := range numbers {
		b = binary.BigEndian.AppendUint64(b, n)
	}
	return b
}

// putSigned notes who made each removal, too. r, which may be nil, says who is an admin.
func putSigned(tx *bbolt.Tx, r *roster.Roster, events []roster.Event) error {
	for _, e := range events {
		if err := noteRemoval(tx, r, e); err != nil {
			return err
		}
	}
	return putEvents(tx, events)
}

// putEvents never replaces an event.
func putEvents(tx *bbolt.Tx, events []roster.Event) error {
	indexing := indexed(tx)
	for _, e := range events {
		key := eventKey(e)
		if history.has(tx, key) {
			continue
		}
		if err := errors.Join(putJSON(tx, history, key, e), history.count(tx)); err != nil {
			return err
		}
		if indexing {
			if err := index(tx, e); err != nil {
				return err
			}
		}
	}
	return nil
}

// noteRemoval lets no other's word replace that of a full admin.
func noteRemoval(tx *bbolt.Tx, r *roster.Roster, e roster.Event) error {
	if e.Kind != roster.EventRemoved {
		return nil
	}
	by, err := removed.get(tx, e.Member[:])
	switch {
	case err != nil:
		return err
	case by == nil:
		return errors.Join(removed.put(tx, e.Member[:], e.By[:]), removed.count(tx))
	case len(by) == len(identity.ID{}) && r.Role(identity.ID(by)) == roster.RoleFull:
		return nil
	}
	return removed.put(tx, e.Member[:], e.By[:])
}

// noteRemoved notes that somebody removed each key, unless that is known. It goes in
// order, since bbolt is slow to put many keys at random in one transaction.
func noteRemoved(tx *bbolt.Tx, keys []identity.ID) error {
	for _, id := range slices.SortedFunc(slices.Values(keys), identity.ID.Compare) {
		if removed.has(tx, id[:]) {
			continue
		}
		if err := errors.Join(removed.put(tx, id[:], make([]byte, len(id))), removed.count(tx)); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) addRemoved(keys []identity.ID) error {
	return s.update(func(tx *bbolt.Tx) error { return noteRemoved(tx, keys) })
}

// removedBesides returns the removed keys of which log has no removal.
func (s *Store) removedBesides(log []roster.Event) (keys []identity.ID, _ error) {
	logged := make(map[identity.ID]bool)
	for _, id := range removedIn(log) {
		logged[id] = true
	}
	err := s.view(func(tx *bbolt.Tx) error {
		return removed.each(tx, func(key, _ []byte) error {
			if len(key) == len(identity.ID{}) && !logged[identity.ID(key)] {
				keys = append(keys, identity.ID(key))
			}
			return nil
		})
	})
	return keys, err
}

func removedIn(log []roster.Event) (keys []identity.ID) {
	for _, e := range log {
		if e.Kind == roster.EventRemoved {
			keys = append(keys, e.Member)
		}
	}
	return keys
}

// RemovedBy returns the admin that removed a key, if the history shows that one did. It
// is zero unless this machine has seen that signed.
func (s *Store) RemovedBy(id identity.ID) (admin identity.ID, ok bool, err error) {
	by, err := read(s, func(tx *bbolt.Tx) ([]byte, error) {
		by, err := removed.get(tx, id[:])
		return bytes.Clone(by), err
	})
	copy(admin[:], by)
	return admin, by != nil, err
}

// PolicyText returns the text that has a [roster.PolicyLabel], or "" if the log lacks it.
func (s *Store) PolicyText(label string) (string, error) {
	return read(s, func(tx *bbolt.Tx) (string, error) {
		text, err := policies.get(tx, []byte(label))
		return string(text), err
	})
}

// AddPolicyText adds texts from elsewhere.
func (s *Store) AddPolicyText(texts ...string) error {
	return s.update(func(tx *bbolt.Tx) error { return putPolicyTexts(tx, texts...) })
}

// maxBackupPolicies is how many bytes of policies a backup takes.
const maxBackupPolicies = 8 << 20

// latestPolicyTexts returns as many of those that a log mentions as a backup takes.
func (s *Store) latestPolicyTexts(log []roster.Event) (texts []string, _ error) {
	size, taken := 0, make(map[string]bool)
	for _, e := range slices.Backward(log) {
		if e.Kind != roster.EventPolicy || taken[e.Detail] {
			continue
		}
		taken[e.Detail] = true
		text, err := s.PolicyText(e.Detail)
		if size += len(text); err != nil || size > maxBackupPolicies {
			return texts, err
		}
		if text != "" {
			texts = append(texts, text)
		}
	}
	return texts, nil
}

func putPolicyTexts(tx *bbolt.Tx, texts ...string) (err error) {
	for _, text := range texts {
		if label := []byte(roster.PolicyLabel(text)); !policies.has(tx, label) {
			err = errors.Join(err, policies.put(tx, label, []byte(text)), lacking.delete(tx, label))
		}
	}
	return err
}

// logChanges logs what came after stored. before, which may be nil, is an earlier roster:
// its policy may date from a version that kept no texts.
func logChanges(tx *bbolt.Tx, before, r *roster.Roster, stored roster.Head) error {
	events, signed := slices.Collect(r.History(stored)), r.Signed()
	if stored.IsZero() || slices.ContainsFunc(events, func(e roster.Event) bool { return e.Kind == roster.EventPolicy }) {
		texts := r.PolicyTexts()
		if before != nil && before.Session() == r.Session() {
			texts = append(texts, before.PolicyTexts()...)
		}
		if err := putPolicyTexts(tx, texts...); err != nil {
			return err
		}
	}
	var copied []roster.Event
	for _, e := range events {
		if r.Proves(e) {
			signed = append(signed, e)
		} else {
			copied = append(copied, e)
		}
	}
	return errors.Join(putSigned(tx, r, signed), putHearsay(tx, copied))
}
