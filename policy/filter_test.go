package policy

import (
	"maps"
	"net/netip"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"tunneld/identity"
)

var (
	self   = Member{ID: identity.ID{1}, Name: "self", IPv4: netip.MustParseAddr("10.200.0.1"), IPv6: netip.MustParseAddr("fd00::1")}
	friend = Member{ID: identity.ID{2}, Name: "friend", IPv4: netip.MustParseAddr("10.200.0.2"), IPv6: netip.MustParseAddr("fd00::2")}
	other  = Member{ID: identity.ID{3}, Name: "other", IPv4: netip.MustParseAddr("10.200.0.3"), IPv6: netip.MustParseAddr("fd00::3")}
)

func newFilter() *Filter {
	f := NewFilter(self.ID)
	f.Set(Compile(nil, Session{Members: []Member{self, friend, other}}))
	return f
}

func packet(src, dst netip.Addr) []byte {
	start := []byte{0x60, 0, 0, 0, 0, 8, 17, 64}
	if src.Is4() {
		start = []byte{0x45, 0, 0, 28, 0, 0, 0, 0, 64, 17, 0, 0}
	}
	return slices.Concat(start, src.AsSlice(), dst.AsSlice(), []byte("datagram"))
}

func dropped(f *Filter) (names []string) {
	for reason, n := range f.Drops() {
		names = append(names, slices.Repeat([]string{reason.String()}, int(n))...)
	}
	return names
}

func TestInbound(t *testing.T) {
	v4, v6 := packet(friend.IPv4, self.IPv4), packet(friend.IPv6, self.IPv6)
	mapped := netip.AddrFrom16(friend.IPv4.As16())
	for name, c := range map[string]struct {
		packet []byte
		drop   []string
	}{
		"IPv4":             {v4, nil},
		"IPv6":             {v6, nil},
		"another's IPv4":   {packet(other.IPv4, self.IPv4), []string{"wrong_source"}},
		"another's IPv6":   {packet(other.IPv6, self.IPv6), []string{"wrong_source"}},
		"mapped source":    {packet(mapped, self.IPv6), []string{"wrong_source"}},
		"for another":      {packet(friend.IPv4, other.IPv4), []string{"wrong_destination"}},
		"for the LAN":      {packet(friend.IPv4, netip.MustParseAddr("192.168.1.1")), []string{"wrong_destination"}},
		"empty":            {nil, []string{"malformed"}},
		"cut IPv4":         {v4[:22], []string{"malformed"}},
		"cut IPv6":         {v6[:42], []string{"malformed"}},
		"header too short": {append([]byte{0x44}, v4[1:]...), []string{"malformed"}},
		"header too long":  {append([]byte{0x4f}, v4[1:]...), []string{"malformed"}},
		"unknown version":  {append([]byte{0x55}, v4[1:]...), []string{"malformed"}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFilter()
			assert.Equal(t, c.drop == nil, f.Inbound(friend.ID, c.packet))
			assert.Equal(t, c.drop, dropped(f))
		})
	}
}

func TestOutbound(t *testing.T) {
	f := newFilter()
	assert.True(t, f.Outbound(friend.ID, packet(self.IPv4, friend.IPv4)))
	assert.False(t, f.Outbound(friend.ID, packet(other.IPv4, friend.IPv4)))
	assert.False(t, f.Outbound(friend.ID, packet(self.IPv4, other.IPv4)))
	assert.Equal(t, []string{"wrong_source", "wrong_destination"}, dropped(f))
}

func TestOnlyCurrentMembersPass(t *testing.T) {
	p := packet(friend.IPv4, self.IPv4)
	assert.False(t, NewFilter(self.ID).Inbound(friend.ID, p))
	f := newFilter()
	f.Set(Compile(nil, Session{Members: []Member{self, other}}))
	assert.False(t, f.Inbound(friend.ID, p))
}

func TestEveryReasonHasAName(t *testing.T) {
	for reason := range maps.Collect(newFilter().Drops()) {
		assert.NotEmpty(t, reason.String())
	}
}

func TestJudgingDoesNotAllocate(t *testing.T) {
	f, p := newFilter(), packet(friend.IPv6, self.IPv6)
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		f.Inbound(friend.ID, p)
		f.Outbound(friend.ID, p)
	}))
}

func FuzzInbound(f *testing.F) {
	f.Add(packet(friend.IPv4, self.IPv4))
	f.Add(packet(friend.IPv6, self.IPv6))
	f.Fuzz(func(t *testing.T, p []byte) {
		filter := newFilter()
		assert.False(t, filter.Inbound(friend.ID, p) && filter.Inbound(other.ID, p), "a packet has one sender")
	})
}
