package roster

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"tunneld/internal/wire/pb"
)

var (
	here  = &Relay{[]netip.AddrPort{netip.MustParseAddrPort("192.0.2.1:6107")}}
	there = &Relay{[]netip.AddrPort{netip.MustParseAddrPort("[2001:db8::1]:6107")}}
)

func TestARelayLastsAtLevel1(t *testing.T) {
	h := newHost(t, "10.200.0.0/16")
	hub, old := h.admit("hub"), h.admit("old")
	h.do(h.SetRelay(hostKey, old.ID, here, now))
	backup, before := *h, h.Roster
	h.do(h.SetRelay(hostKey, hub.ID, here, now))
	assert.Equal(t, Level1, h.Level())
	assert.Len(t, h.Diff(before).Members, 1)
	assert.Equal(t, "addresses: 192.0.2.1:6107", slices.Collect(h.History(before.Head()))[0].Detail)
	same := h.Roster
	assert.Same(t, same, h.do(h.SetRelay(hostKey, hub.ID, &Relay{slices.Clone(here.Addrs)}, now)))

	h.do(h.SetRelay(hostKey, old.ID, nil, now))
	h.compact()
	restored := backup.restored()
	restored.do(restored.Merge(hostKey, whole(h.Roster), now))
	restored.do(restored.Raise(hostKey, now))
	assert.Equal(t, here, restored.Relay(hub.ID))
	assert.Nil(t, restored.Relay(old.ID))

	h.remove(hub)
	assert.Empty(t, h.Relays())
}

func TestARelayLastsAtLevel2(t *testing.T) {
	retain(t, retention{entries: 2})
	a, b, door, db := crewWithServer(t)
	_, err := door.SetRelay(door.key, db.ID, here, now)
	require.ErrorIs(t, err, ErrAdmitOnly)

	b.do(b.SetRelay(b.key, db.ID, here, now))
	for range 4 { // past a checkpoint
		b.invite(Invite{})
	}
	meet(a, b, door)
	a.revoke(b)
	a.do(a.Restore(a.key, now))
	door.follow(a)
	meet(a, door)
	assert.Equal(t, here, door.Relay(db.ID))

	invite := a.invite(Invite{Replaces: db.ID})
	door.follow(a)
	heir := door.admitWith("new", invite)
	assert.Equal(t, here, door.Relay(heir.ID))
	meet(a, door)
	assert.Equal(t, here, a.Relay(heir.ID))
	assert.Len(t, a.Relays(), 1)

	a.remove(heir.ID)
	assert.Empty(t, a.Relays())
}

func TestMovingARelayDoesNotBringItBack(t *testing.T) {
	a, b, _, db := crewWithServer(t)
	a.do(a.SetRelay(a.key, db.ID, here, now))
	b.follow(a)
	a.do(a.SetRelay(a.key, db.ID, nil, now.Add(time.Second)))
	b.do(b.MoveRelay(b.key, db.ID, there.Addrs, now.Add(time.Minute)))
	assert.Equal(t, there, b.Relay(db.ID))
	meet(a, b)
	assert.Empty(t, b.Relays())
}

func TestRelaysAreLimitedEvenByAdminsThatAreApart(t *testing.T) {
	crew := newCrew(t, "10.200.0.0/16", RoleFull)
	a, b := crew[0], crew[1]
	for i := range MaxRelays {
		a.do(a.SetRelay(a.key, a.admit(fmt.Sprint("hub", i)).ID, here, now))
	}
	_, err := a.SetRelay(a.key, a.id(), here, now)
	require.ErrorContains(t, err, "relays at most")
	last := b.admit("last")
	b.do(b.SetRelay(b.key, last.ID, here, now))
	meet(a, b)
	assert.Len(t, a.Relays(), MaxRelays)

	_, err = a.SetRelay(a.key, a.Relays()[0].ID, &Relay{slices.Repeat(here.Addrs, MaxRelayAddrs+1)}, now)
	assert.ErrorContains(t, err, "addresses at most")
}

func FuzzDecodeRelay(f *testing.F) {
	golden, err := proto.Marshal(here.Encode())
	require.NoError(f, err)
	require.Equal(f, "\x0a\x0e192.0.2.1:6107", string(golden))
	f.Add(golden)
	f.Fuzz(func(t *testing.T, b []byte) {
		in := new(pb.RosterRelay)
		if proto.Unmarshal(b, in) != nil {
			return
		}
		if relay, err := DecodeRelay(in); err == nil {
			again, err := DecodeRelay(relay.Encode())
			require.NoError(t, err)
			assert.Equal(t, relay, again)
		}
	})
}
