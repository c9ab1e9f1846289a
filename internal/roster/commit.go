package roster

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"time"

	"tunneld/identity"
	"tunneld/internal/pb"
)

// Why any of the host's operations may fail.
var (
	ErrNotHost = errors.New("only the session's host can change its roster; run this on the host")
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
	host := Member{ID: key.ID(), Name: nameFor(key.ID(), toLabel(f.Name), s.nameKnown), Joined: now, offset: 1}
	if err := s.putMember(host); err != nil {
		return nil, err
	}
	return s.snapshot(key, Head{}, newEpoch(Head{}, now), now, host.event(EventCreated, s.ranges.v4.String()))
}

// newEpoch returns the first stamp of an epoch above all of h's. Its random low
// bits keep two restores of one backup apart. The clock only helps to put the
// later of them higher.
func newEpoch(h Head, now time.Time) Stamp {
	const randomBits = 28
	high := max(h.top().Epoch>>randomBits+1, uint64(max(now.Unix(), 0)))
	return Stamp{Epoch: high<<randomBits | rand.Uint64N(1<<randomBits), Seq: 1}
}

// nextStamp returns the stamp of the entry that commit will sign.
func (r *Roster) nextStamp() Stamp { return Stamp{r.last.Epoch, r.last.Seq + 1} }

// commit signs one entry, and applies it as any member would.
func (r *Roster) commit(key identity.Key, now time.Time, event Event, changes ...*pb.RosterChange) (*Roster, error) {
	if key.ID() != r.host {
		return nil, ErrNotHost
	}
	event.Stamp, event.Time = r.nextStamp(), now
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

	// A removal should spread fast, so it waits for no snapshot that can be put off.
	urgent := event.Kind == EventRemoved || event.Kind == EventRevoked
	limit := growthLimit
	if urgent {
		limit = MaxUpdateSize
	}
	due := next.last.entries >= max(minEntries, next.Len()/membersPerEntry) ||
		event.Kind == EventPolicy && len(r.policy.Source) > bulkyPolicy
	if next.last.size <= limit && (urgent || !due) {
		return next, nil
	}
	next, err = next.snapshot(key, r.head, event.Stamp, now, event)
	if err == nil && next.last.size > limit {
		return nil, errTooLarge()
	}
	return next, err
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
		Changes: whole.changes(), Covers: Head{covers.marks[:earlier]}.encode(),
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
	return fmt.Errorf("%w: its roster would outgrow %d MiB; shorten the policy, or host another session", ErrFull, growthLimit>>20)
}
