//go:build linux

package e2e

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"tunneld/internal/testing/lab"
	"tunneld/internal/wire"
)

// echoInBulk has from send to and get back some megabytes at once, on flows of each family.
func echoInBulk(t *testing.T, from, to *lab.Node, flows int) {
	t.Helper()
	to.ServeEcho(echoPort)
	message := make([]byte, 8<<20/flows)
	_, _ = rand.NewChaCha8([32]byte{}).Read(message)
	var echoes errgroup.Group
	for _, addr := range []netip.Addr{to.Self.IPv4, to.Self.IPv6} {
		from.AwaitPing(addr)
		for range flows {
			conn, err := from.Dial(netip.AddrPortFrom(addr, echoPort))
			require.NoError(t, err)
			echoes.Go(func() error {
				defer conn.Close()
				reply, err := lab.Echo(conn, message)
				assert.True(t, bytes.Equal(message, reply), "the echo came back changed")
				return err
			})
		}
	}
	require.NoError(t, echoes.Wait())
}

// countFragments counts the fragments that n is sent of datagrams of at least size bytes.
func countFragments(t *testing.T, n *lab.Node, relayed bool, size int) (count func() int) {
	start := 8 // of a fragment, after the UDP header
	if relayed {
		start += wire.RelayHeaderSize
	}
	n.Nft(`table inet fragments { chain c { type filter hook input priority 0;
		udp dport 6107 @th,%d,8 %d @th,%d,16 >= %d counter; }; }`, 8*start, wire.TypeFragment, 8*(start+5), size)
	return func() int {
		_, counter, _ := strings.Cut(n.Run("nft", "list", "table", "inet", "fragments"), "packets ")
		packets, err := strconv.Atoi(strings.Fields(counter)[0])
		require.NoError(t, err)
		return packets
	}
}

// Long runs form only on a quick path, so these labs have no delay.
func TestBulkTCPArrivesWhole(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		flags   []string
		env     string
		relayed bool
	}{
		"direct":           {},
		"relayed":          {relayed: true},
		"without GSO":      {flags: []string{"--no-gso", "--no-gro"}},
		"without offloads": {flags: []string{"--no-tun-offload"}},
		"without AES":      {env: "GODEBUG=cpu.aes=off"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t, lab.Options{})
			session, right := hostOnServer(l), l.Host("b", lab.Public)
			right.Env = append(right.Env, strings.Fields(test.env)...)
			a, b := session.Join(l.Host("a", lab.Public)), session.Join(right, test.flags...)
			if test.relayed {
				l.Cut(a.Host, b.Host)
			}
			trains := countFragments(t, b, test.relayed, wire.MinTrain)
			echoInBulk(t, a, b, 1)
			assert.Zero(t, trains())
		})
	}
}

func TestMoreCoresGetMoreQueues(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.Options{})
	session, nodes := hostOnServer(l), map[int]*lab.Node{}
	for _, cores := range []int{4, 8} {
		h := l.Host(fmt.Sprint("cores", cores), lab.Public)
		h.Env = append(h.Env, fmt.Sprint("GOMAXPROCS=", cores))
		nodes[cores] = session.Join(h)
		assert.Regexp(t, fmt.Sprintf(`multi_queue numqueues %d numdisabled 1 .*user `, cores/2), h.Run("ip", "-details", "link", "show", "tunnel0"))
	}
	echoInBulk(t, nodes[4], nodes[8], 8)
	nodes[8].Tunneld("down").Must()
	assert.NotContains(t, nodes[8].Run("ip", "link"), "tunnel0")
}

func TestReleaseSendsTrains(t *testing.T) {
	forEachRelease(t, func(t *testing.T, old lab.Release) {
		l := lab.New(t, lab.Options{})
		session := hostOnServer(l)
		a, b := session.Join(l.Host("old", lab.Public).Running(old)), session.Join(l.Host("new", lab.Public))
		trains := countFragments(t, b, false, wire.MinTrain)
		a.AwaitDirect(b)
		echoInBulk(t, a, b, 1)
		assert.Positive(t, trains())
	})
}
