package roster

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"time"

	"tunneld/identity"
	"tunneld/internal/wire/pb"
)

// Why any of the host's operations may fail.
var (
	ErrNotHost = errors.New("only the session's host or another admin can change its roster; run this there")
	ErrFull    = errors.New("the session is full")
)

const (
	// growthLimit keeps room for removals in a roster that is full.
	growthLimit = MaxUpdateSize - 1<<20

	// A snapshot costs every member the whole roster, so the larger that is,
	// the more entries pass between two.
	minEntries      = 256
	membersPerEntry = 8
)

// Founding describes a new session.
type Founding struct {
	Software  Software
	Name      string // the host's; made into a DNS label
	Range4    netip.Prefix
	Servers   []Server
	HostAddrs []string
}

// Create returns the first roster of the session that key hosts.
func Create(key identity.Key, f Founding) (*Roster, error) {
	if err := errors.Join(CheckRange(f.Range4, nil), CheckReach(f.Servers, f.HostAddrs)); err != nil {
		return nil, err
	}
	now := time.Now()
	s := newState()
	s.ranges = ranges{f.Range4.Masked(), drawRange6()}
	s.reach = reach{servers: f.Servers, hostAddrs: f.HostAddrs}
	s.lastAddress = 1
	host := Member{ID: key.ID(), Name: nameFor(key.ID(), toLabel(f.Name), s.nameKnown), Joined: now, Software: f.Software, offset: 1}
	if err := s.putMember(host); err != nil {
		return nil, err
	}
	return s.snapshot(key, Head{}, newEpoch(Head{}, now), now, host.event(EventCreated, s.ranges.v4.String()))
}

// newEpoch returns the first stamp of an epoch above all of h's. Its random low
// bits keep two restores of one backup apart. The clock only helps to put the
// later of them higher.
func newEpoch(h Head, now time.Time) Stamp {
	high := max(h.top().Epoch>>epochRandomBits+1, clockEpoch(now)>>epochRandomBits)
	return Stamp{Epoch: high<<epochRandomBits | rand.Uint64N(1<<epochRandomBits), Seq: 1}
}

const epochRandomBits = 28

// clockEpoch returns the lowest epoch of a moment.
func clockEpoch(t time.Time) uint64 { return uint64(max(t.Unix(), 0)) << epochRandomBits }

// nextStamp returns the stamp for the values that the next commit sets.
func (r *Roster) nextStamp() Stamp {
	if r.team != nil {
		return fresh
	}
	return Stamp{r.last.Epoch, r.last.Seq + 1}
}

// commit signs one entry, and applies it as any member would.
func (r *Roster) commit(key identity.Key, now time.Time, event Event, changes ...*pb.RosterChange) (*Roster, error) {
	if r.team != nil {
		w, err := r.writer(key, now)
		if err != nil {
			return nil, err
		}
		return w.sign(event, w.translate(changes)...)
	}
	if key.ID() != r.host {
		return nil, ErrNotHost
	}
	event = r.attribute(event, key, r.nextStamp(), now)
	rec, err := sign(key, &pb.RosterEntry{
		Epoch: event.Epoch, Seq: event.Seq, Previous: r.last.hash[:], Time: encodeTime(now),
		Changes: append(changes, event.encode()),
	})
	if err != nil {
		return nil, err
	}
	next, err := r.extend([]record{rec})
	if err != nil {
		return nil, err
	}
	next.follow(r).noteSigned(event)

	// A removal should spread fast, so it waits for no snapshot that can be put off.
	urgent := event.urgent()
	limit := growthLimit
	if urgent {
		limit = MaxUpdateSize
	}
	due := next.last.entries >= max(minEntries, next.Len()/membersPerEntry) ||
		event.Kind == EventPolicy && len(r.policy.Source) > bulkyPolicy
	if next.last.size <= limit && (urgent || !due || r.justWarned(now)) {
		return next, nil
	}
	whole, err := next.snapshot(key, r.head, event.Stamp, now, event)
	if err != nil {
		return nil, err
	}
	if whole.last.size > limit {
		return nil, errTooLarge()
	}
	return whole.follow(next), nil
}

// snapshot signs all of s, and event, as the entry at a stamp that is
// above all of covers.
func (s *state) snapshot(key identity.Key, covers Head, at Stamp, now time.Time, event Event) (*Roster, error) {
	earlier, _ := covers.search(at.Epoch)
	if earlier >= MaxEpochs {
		return nil, fmt.Errorf("%w: its host has been restored %d times; host a new session", ErrFull, MaxEpochs)
	}
	event.Stamp, event.Time = at, decodeTime(encodeTime(now))
	whole := s.clone()
	whole.events.put(&event)
	rec, err := sign(key, &pb.RosterEntry{
		Epoch: at.Epoch, Seq: at.Seq, Time: encodeTime(now),
		Changes: whole.changes(), Covers: Head{marks: covers.marks[:earlier]}.encode(),
	})
	if err != nil {
		return nil, err
	}
	if len(rec.signed) > MaxUpdateSize {
		return nil, errTooLarge()
	}
	return open([]record{rec})
}

func errTooLarge() error {
	return fmt.Errorf("%w: its roster would outgrow %d MiB; shorten the policy, or have old removals forgotten with `tunneld level 2`", ErrFull, growthLimit>>20)
}
