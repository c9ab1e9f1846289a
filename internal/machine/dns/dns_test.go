package dns

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	wire "github.com/miekg/dns"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/session/roster"
)

var nas = roster.Member{Name: "nas", IPv4: netip.MustParseAddr("10.201.0.3"), IPv6: netip.MustParseAddr("fd00::3")}

type justNAS struct{}

func (justNAS) Meaning(name string) (meaning roster.Meaning, exists bool) {
	if name == nas.Name {
		meaning.Members = []roster.Member{nas}
	}
	return meaning, name == nas.Name
}

func (justNAS) Domain() string                            { return roster.DefaultDomain }
func (justNAS) ByAddr(a netip.Addr) (roster.Member, bool) { return nas, a == nas.IPv4 || a == nas.IPv6 }
func (justNAS) Range4() netip.Prefix                      { return netip.MustParsePrefix("10.201.0.0/23") }
func (justNAS) Range6() netip.Prefix                      { return netip.MustParsePrefix("fd00::/64") }

func ask(name string, kind uint16) *Msg { return new(Msg).SetQuestion(name, kind) }

func TestLookup(t *testing.T) {
	reverse6, _ := wire.ReverseAddr("fd00::3")
	for _, c := range []struct {
		name string
		kind uint16
		want string
	}{
		{"NaS.tunnel.INTERNAL.", wire.TypeA, "A\t10.201.0.3"},
		{"nas.", wire.TypeAAAA, "AAAA\tfd00::3"},
		{"3.0.201.10.IN-ADDR.ARPA.", wire.TypePTR, "PTR\tnas.tunnel.internal."},
		{reverse6, wire.TypePTR, "PTR\tnas.tunnel.internal."},
		{"nas.tunnel.internal.", wire.TypeMX, "NOERROR"},
		{"tunnel.internal.", wire.TypeA, "NOERROR"},
		{reverse6[2:], wire.TypePTR, "NOERROR"},
		{"x.nas.tunnel.internal.", wire.TypeA, "NXDOMAIN"},
		{"9.1.201.10.in-addr.arpa.", wire.TypePTR, "NXDOMAIN"},
		{"9.2.201.10.in-addr.arpa.", wire.TypePTR, "foreign"},
		{"nas.", wire.TypeNS, "foreign"},
		{"xtunnel.internal.", wire.TypeA, "foreign"},
	} {
		switch reply := Lookup(justNAS{}, ask(c.name, c.kind)); {
		case reply == nil:
			assert.Equal(t, c.want, "foreign", c.name)
		case len(reply.Answer) == 0:
			assert.Equal(t, c.want, wire.RcodeToString[reply.Rcode], c.name)
			assert.IsType(t, &wire.SOA{}, reply.Ns[0], c.name)
		default:
			assert.Len(t, reply.Answer, 1, c.name)
			assert.Equal(t, c.name+"\t5\tIN\t"+c.want, reply.Answer[0].String())
		}
	}
}

func serve(t *testing.T, answer Answerer) *Server {
	t.Helper()
	s, err := Listen(netip.MustParseAddrPort("127.0.0.1:0"), answer)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	return s
}

func TestLargeRepliesAreForwardedWholeAndTruncatedToFit(t *testing.T) {
	const records = 50
	failing := serve(t, func(context.Context, *Msg) (*Msg, error) { return nil, errBusy })
	upstream := serve(t, func(_ context.Context, query *Msg) (*Msg, error) {
		reply := new(Msg).SetReply(query)
		for i := range byte(records) {
			reply.Answer = append(reply.Answer, &wire.A{Hdr: header(wire.TypeA), A: net.IPv4(192, 0, 2, i)})
			reply.Answer[i].Header().Name = query.Question[0].Name
		}
		return reply, nil
	})
	front := serve(t, Bounded(func(ctx context.Context, query *Msg) (*Msg, error) {
		return Forward(ctx, Dial, []netip.AddrPort{failing.Addr(), upstream.Addr()}, query)
	}))
	query := ask("big.example.", wire.TypeA)
	assert.True(t, exchangeOver(t.Context(), Dial, "udp", front.Addr(), query).Truncated)
	assert.Len(t, exchangeOver(t.Context(), Dial, "tcp", front.Addr(), query).Answer, records)
	assert.Len(t, exchangeOver(t.Context(), Dial, "udp", front.Addr(), query.SetEdns0(4096, false)).Answer, records)
	query.IsEdns0().SetVersion(1)
	assert.Equal(t, wire.RcodeBadVers, exchangeOver(t.Context(), Dial, "udp", front.Addr(), query).Rcode)
}

type outsider struct {
	wire.ResponseWriter
	closed bool
}

func (*outsider) RemoteAddr() net.Addr { return &net.UDPAddr{IP: nas.IPv4.AsSlice(), Port: 1} }
func (o *outsider) Close() error       { o.closed = true; return nil }

func TestPeersGetNoAnswer(t *testing.T) {
	peer := new(outsider)
	(&Server{addr: netip.MustParseAddrPort("10.201.0.2:53")}).serve(t.Context(), peer, ask("nas.", wire.TypeA), nil)
	assert.True(t, peer.closed)
}

func TestBoundedSharesCallsAndRefusesTheExcess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int32
		answer := Bounded(func(ctx context.Context, _ *Msg) (*Msg, error) {
			calls.Add(1)
			<-ctx.Done()
			return nil, ctx.Err()
		})
		var asking sync.WaitGroup
		for range maxPending {
			asking.Go(func() { _, _ = answer(t.Context(), ask("loop.example.", wire.TypeA)) })
		}
		synctest.Wait()
		_, err := answer(t.Context(), ask("other.example.", wire.TypeA))
		require.ErrorIs(t, err, errBusy)
		asking.Wait()
		assert.EqualValues(t, 1, calls.Load())
	})
}

func FuzzLookup(f *testing.F) {
	f.Add("3.0.201.10.in-addr.arpa.", wire.TypePTR)
	f.Add(`a\.b.tunnel.internal.`, wire.TypeANY)
	f.Fuzz(func(t *testing.T, name string, kind uint16) {
		query := ask(name, kind)
		if packed, err := query.Pack(); err != nil || query.Unpack(packed) != nil || len(query.Question) != 1 {
			return
		}
		if reply := Lookup(justNAS{}, query); reply != nil {
			_, err := reply.Pack()
			assert.NoError(t, err)
		}
	})
}
