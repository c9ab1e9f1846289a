package roster

import (
	"iter"
	"math/rand/v2"

	"tunneld/identity"
)

// lanes is into how many shares the addresses are dealt, one for each admin.
const lanes = MaxAdmins

// laneOf deals the range out in 256 blocks, so that in a /16 each admin has whole /24s.
func (r ranges) laneOf(offset uint32) uint32 { return offset / max((r.size()+2)/256, 1) % lanes }

// freeLane draws one that no admin has, so that two grants made apart seldom share one.
func (s *acts) freeLane() uint32 {
	for _, lane := range rand.Perm(lanes) {
		if !s.hasLane(uint32(lane)) {
			return uint32(lane)
		}
	}
	return rand.Uint32N(lanes)
}

func (s *acts) hasLane(lane uint32) bool {
	for _, grant := range s.active {
		if grant.lane == lane {
			return true
		}
	}
	return false
}

// freeAddressOf returns the next unused offset in an admin's lane; or else in a lane of
// nobody's; or else any.
func (r *Roster) freeAddressOf(admin identity.ID) (uint32, error) {
	if r.team == nil || r.Role(admin) == RoleNone || r.addrs.len() >= int(r.ranges.size()) {
		return r.freeAddress()
	}
	acts, size := r.team.acts, r.ranges.size()
	c := r.team.chainOf(acts.grantOf(admin))
	var nobodys [lanes]bool
	for lane := range nobodys {
		nobodys[lane] = !acts.hasLane(uint32(lane))
	}
	// An admin that has had to borrow goes on from there, which spares it a search of its lane.
	borrowing := c.lastAddress > 0 && nobodys[r.ranges.laneOf(c.lastAddress)] && c.admissions.len() >= int(size/lanes)
	for _, fits := range []func(lane uint32) bool{
		func(lane uint32) bool { return lane == c.grant.lane || borrowing && nobodys[lane] },
		func(lane uint32) bool { return nobodys[lane] },
	} {
		for i := range size {
			if offset := (c.lastAddress+i)%size + 1; fits(r.ranges.laneOf(offset)) && !r.addrs.has(Member{offset: offset}) {
				return offset, nil
			}
		}
	}
	return r.freeAddress()
}

// spareOffsets hands out unused offsets, quickly however crowded the range is.
type spareOffsets struct {
	size uint32
	next map[uint32]uint32 // for each that is taken, where to go on looking
}

func newSpareOffsets(size uint32, taken iter.Seq[uint32]) spareOffsets {
	s := spareOffsets{size, make(map[uint32]uint32)}
	for offset := range taken {
		if offset >= 1 && offset <= size {
			s.next[offset] = offset%size + 1
		}
	}
	return s
}

// take returns the first from offset on, going round the range, or 0 if there is none.
func (s spareOffsets) take(offset uint32) uint32 {
	if len(s.next) == int(s.size) {
		return 0
	}
	for s.next[offset] != 0 {
		if further := s.next[s.next[offset]]; further != 0 {
			s.next[offset] = further
		}
		offset = s.next[offset]
	}
	s.next[offset] = offset%s.size + 1
	return offset
}
