package roster

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"tunneld/internal/wire/pb"
)

// A Stamp is the place of an entry in the roster's history.
type Stamp struct {
	Epoch uint64 `json:"epoch"`
	Seq   uint64 `json:"seq"`
}

func (s Stamp) compare(other Stamp) int {
	return cmp.Or(cmp.Compare(s.Epoch, other.Epoch), cmp.Compare(s.Seq, other.Seq))
}

type hash = [sha256.Size]byte

// A mark names one entry, and with it all that came before.
type mark struct {
	Stamp
	hash hash
}

// A Head identifies a state of a roster by the last entry that it holds of each
// epoch. The zero Head is the state of knowing nothing.
type Head struct {
	marks []mark // by rising epoch; at level 2, each is a chain's
	acts  hash   // zero at level 1
}

const (
	maxMarks = MaxAdmins * MaxChains
	// maxHeadSize leaves each mark room for more fields.
	maxHeadSize = maxMarks * 128
)

var errBadHead = errors.New("the roster's head is not well formed")

// IsZero reports whether h is the zero Head.
func (h Head) IsZero() bool { return len(h.marks) == 0 }

// Equal reports whether both name the same state.
func (h Head) Equal(other Head) bool {
	return h.acts == other.acts && slices.Equal(h.marks, other.marks)
}

// Level returns that of the roster.
func (h Head) Level() Level {
	if h.acts == (hash{}) {
		return Level1
	}
	return Level2
}

// Covers reports whether h holds everything that other does. Of two heads,
// neither need cover the other. A head does not tell whose acts are the newer, so two
// with different acts never do.
func (h Head) Covers(other Head) bool {
	if h.Level() != other.Level() {
		return h.Level() > other.Level()
	}
	return h.acts == other.acts && !slices.ContainsFunc(other.marks, func(m mark) bool { return !h.holds(m) })
}

func (h Head) String() string {
	top := h.top()
	return fmt.Sprintf("%x.%d.%x", top.Epoch, top.Seq, top.hash[:4])
}

func (h Head) holds(m mark) bool {
	ours := h.in(m.Epoch)
	return ours.Seq > m.Seq || ours == m
}

// in returns the mark of an epoch, or the zero mark.
func (h Head) in(epoch uint64) mark {
	if i, found := h.search(epoch); found {
		return h.marks[i]
	}
	return mark{}
}

func (h Head) search(epoch uint64) (int, bool) {
	return slices.BinarySearchFunc(h.marks, epoch, func(m mark, epoch uint64) int { return cmp.Compare(m.Epoch, epoch) })
}

// top returns the mark of the newest entry.
func (h Head) top() mark {
	if h.IsZero() {
		return mark{}
	}
	return h.marks[len(h.marks)-1]
}

// with returns h with m as the mark of its epoch.
func (h Head) with(m mark) Head {
	i, found := h.search(m.Epoch)
	rest := h.marks[i:]
	if found {
		rest = rest[1:]
	}
	return Head{marks: slices.Concat(h.marks[:i], []mark{m}, rest)}
}

// union returns the least head that covers both.
func (h Head) union(other Head) Head {
	for _, m := range other.marks {
		if h.holds(m) {
			continue
		}
		if h.in(m.Epoch).Seq == m.Seq {
			// Two entries claim one place: only a later one covers both.
			m = mark{Stamp: Stamp{m.Epoch, m.Seq + 1}}
		}
		h = h.with(m)
	}
	return h
}

// MarshalBinary implements [encoding.BinaryMarshaler]. It never fails.
func (h Head) MarshalBinary() ([]byte, error) { return proto.Marshal(h.encode()) }

// ParseHead reads the result of [Head.MarshalBinary].
func ParseHead(b []byte) (Head, error) {
	var m pb.RosterHead
	if len(b) > maxHeadSize || proto.Unmarshal(b, &m) != nil {
		return Head{}, errBadHead
	}
	return decodeHead(&m)
}

func (h Head) encode() *pb.RosterHead {
	out := new(pb.RosterHead)
	if h.Level() > Level1 {
		out.Acts = h.acts[:]
	}
	for _, m := range h.marks {
		out.Marks = append(out.Marks, &pb.RosterMark{Epoch: m.Epoch, Seq: m.Seq, Hash: m.hash[:]})
	}
	return out
}

func decodeHead(in *pb.RosterHead) (h Head, err error) {
	for _, m := range in.GetMarks() {
		if m.Epoch <= h.top().Epoch || m.Seq == 0 || len(m.Hash) != len(hash{}) || len(h.marks) == maxMarks {
			return Head{}, errBadHead
		}
		h.marks = append(h.marks, mark{Stamp{m.Epoch, m.Seq}, hash(m.Hash)})
	}
	copy(h.acts[:], in.GetActs())
	return h, nil
}
