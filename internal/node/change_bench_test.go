//go:build unix

package node

import (
	"errors"
	"fmt"
	"net/netip"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.zx2c4.com/wireguard/tun/tuntest"

	"tunneld/identity"
	"tunneld/internal/feature/access"
	"tunneld/internal/feature/routing"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/internal/testing/rig"
	"tunneld/mux"
)

const (
	benchMembers, benchPeers = 10_000, 50
	// benchChanges is more than lie between two snapshots, so the joins include one.
	benchChanges = 1450
	benchPolicy  = "[[allow]]\nfrom = [\"*\"]\nto = [\"*\"]\nports = [\"icmp\", \"tcp:443\"]\n"
)

// follow gives m a filter, routing and a tunnel, joined as in assemble.
func follow(b *testing.B, s *rig.Session, m *rig.Member) *tuntest.ChannelTUN {
	guard, router, device := access.NewGuard(m.ID, m.Log), routing.NewRouter(m.Roster), tuntest.NewChannelTUN()
	m.Roster.FollowFirst(guard.Follow)
	tunnel, err := mux.NewTunnel(m.Mux, mux.TunnelConfig{Device: device.TUN(), Router: router, Filter: guard.Filter})
	require.NoError(b, err)
	routes, err := routing.Start(routing.Config{
		Roster: m.Roster, Signer: s, Store: m.Store(), Control: rig.Conversations{},
		Router: router, Refresh: tunnel.Refresh, Rules: guard.Filter.Rules, Serve: guard.Serve, Tasks: m.Tasks, Log: m.Log,
	})
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, errors.Join(routes.Close(), tunnel.Close(), guard.Close())) })
	return device
}

func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkRosterChange reports the CPU time that a member spends on one change, from
// its signed bytes to the last follower. The ledger has no disk.
func BenchmarkRosterChange(b *testing.B) {
	s := rig.New(b)
	s.Must(func(r *roster.Roster, key identity.Key) (*roster.Roster, error) {
		return r.SetPolicy(key, benchPolicy, nil, time.Now())
	})
	member, peers := s.Join("member"), map[netip.Addr]*tuntest.ChannelTUN{}
	for i := range benchPeers {
		peer := s.Join(fmt.Sprint("peer-", i))
		peers[ledger.Me(peer.Roster).IPv4] = follow(b, s, peer)
	}
	device, r := follow(b, s, member), s.Host.Roster.Current()
	for r.Len() < benchMembers {
		r, _ = s.Admit(r, fmt.Sprint("idle-", r.Len()))
	}
	require.NoError(b, member.Roster.Apply(r.Since(roster.Head{})))
	usePeers := func() {
		for addr, peer := range peers {
			device.Outbound <- tuntest.Ping(addr, ledger.Me(member.Roster).IPv4)
			select {
			case <-peer.Inbound:
			case <-time.After(time.Minute):
				b.Fatal("a peer is cut off")
			}
		}
	}
	measure := func(unit string, change func(i int) *roster.Roster) {
		updates := make([]roster.Update, benchChanges)
		for i := range updates {
			next := change(i)
			updates[i], r = next.Since(r.Head()), next
		}
		usePeers()
		runtime.GC()
		start := cpuTime(b)
		for _, update := range updates {
			require.NoError(b, member.Roster.Apply(update))
		}
		b.ReportMetric((cpuTime(b)-start).Seconds()*1000/benchChanges, unit)
		require.Equal(b, r.Len(), member.Roster.Current().Len())
	}
	for b.Loop() {
		joined := make([]roster.Member, benchChanges)
		measure("cpu-ms/join", func(i int) (next *roster.Roster) {
			next, joined[i] = s.Admit(r, fmt.Sprint("late-", i))
			return next
		})
		measure("cpu-ms/removal", func(i int) *roster.Roster { return s.Remove(r, joined[i].ID) })
	}
	usePeers()
	b.ReportMetric(0, "ns/op")
}
