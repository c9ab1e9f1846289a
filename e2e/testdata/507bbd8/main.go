// This program was written against release 507bbd8, and is never edited. It
// takes a locator, and prints what each exported package does for it.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/netip"
	"os"
	"strings"

	"tunneld/identity"
	"tunneld/mux"
	"tunneld/policy"
	"tunneld/punch"
	"tunneld/rendezvous"
	"tunneld/tun"
)

var (
	alice, bob         = identity.KeyFromSeed(identity.Seed{1}), identity.KeyFromSeed(identity.Seed{2})
	aliceAddr, bobAddr = netip.MustParseAddr("10.201.0.1"), netip.MustParseAddr("10.201.0.2")
	session            = identity.SessionOf(alice.ID())
)

func main() {
	keys()
	filter := rules()
	near, far := link()
	defer near.Close()
	defer far.Close()
	streams(near, far)
	connections(near, far)
	tunnel(near, filter)

	locator := must(rendezvous.ParseLocator(os.Args[1]))
	fmt.Println("locator:", locator.Server.Addrs, locator.Server.TCP, locator.Token, locator.String() == os.Args[1])
	fmt.Println("ports:", rendezvous.DefaultPort, rendezvous.DefaultOtherPort)
	fmt.Println("paths:", punch.Idle, punch.Direct, punch.Relay, punch.Unreachable)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func keys() {
	const purpose identity.Purpose = "example"
	signature := alice.Sign(purpose, []byte("hello"))
	fmt.Println("names:", alice.ID(), session)
	fmt.Printf("signed: %x %v %v\n", signature[:8],
		alice.ID().Verify(purpose, []byte("hello"), signature), bob.ID().Verify(purpose, []byte("hello"), signature))
	fmt.Printf("agreed: %x\n", must(alice.Agree(purpose, bob.ID())))
	fmt.Printf("derived: %x\n", alice.Derive(purpose))
}

func rules() *policy.Filter {
	text := must(policy.Read(strings.NewReader("[[allow]]\nfrom = [\"alice\"]\nto = [\"tag:db\"]\nports = [\"tcp:5432\"]\n")))
	parsed, problems := policy.Parse(text)
	rules := policy.Compile(parsed, policy.Session{
		Members: []policy.Member{
			{ID: alice.ID(), Name: "alice", IPv4: aliceAddr},
			{ID: bob.ID(), Name: "bob", IPv4: bobAddr, Tags: []string{"db"}},
		},
		Names:  map[string]identity.ID{"alice": alice.ID(), "bob": bob.ID()},
		Ranges: []netip.Prefix{netip.MustParsePrefix("10.201.0.0/16")},
	})
	verdict := must(rules.Explain("alice", "bob", must(policy.ParseService("tcp:5432"))))
	fmt.Println("allowed:", len(problems), verdict.Allowed, verdict.Rule, verdict.Line, rules.Ports(alice.ID(), bob.ID()))
	fmt.Println("denied:", rules.Allows(bob.ID(), alice.ID(), policy.TCP(5432)), rules.Allows(alice.ID(), bob.ID(), policy.Files()))
	_, problems = policy.Parse("\n[[alow]]\n")
	fmt.Println("problem at line:", problems[0].Line)

	filter := policy.NewFilter(alice.ID())
	filter.Set(rules)
	fmt.Println("junk passes:", filter.Inbound(bob.ID(), []byte("junk")))
	return filter
}

// A cable is a mux.Network with one peer.
type cable struct {
	conn net.PacketConn
	to   net.Addr
}

func (cable) Hold(identity.ID) func() { return func() {} }

func (c cable) Send(_ identity.ID, datagrams [][]byte) {
	for _, d := range datagrams {
		c.conn.WriteTo(d, c.to)
	}
}

func link() (near, far *mux.Mux) {
	plug := func(key identity.Key, peer identity.ID, c cable) *mux.Mux {
		m := must(mux.New(mux.Config{Key: key, Session: session, Network: c, Authorize: func(_ identity.ID, h mux.Header) error {
			if h.Method == "secret" {
				return errors.New("not for you")
			}
			return nil
		}}))
		go func() {
			for b := make([]byte, 1<<16); ; {
				n, _, err := c.conn.ReadFrom(b)
				check(err)
				m.Deliver(peer, [][]byte{b[:n]})
			}
		}()
		return m
	}
	a, b := must(net.ListenPacket("udp", "127.0.0.1:0")), must(net.ListenPacket("udp", "127.0.0.1:0"))
	return plug(alice, bob.ID(), cable{a, b.LocalAddr()}), plug(bob, alice.ID(), cable{b, a.LocalAddr()})
}

func streams(near, far *mux.Mux) {
	shout, secret := mux.Header{Method: "shout", Version: 1, Kind: mux.Duplex}, mux.Header{Method: "secret", Version: 1, Kind: mux.Duplex}
	far.Handle(secret, func(*mux.Stream) {})
	far.Handle(shout, func(s *mux.Stream) {
		fmt.Fprint(s, strings.ToUpper(string(must(io.ReadAll(s)))), " to ", s.Peer().Short())
		s.Close()
	})
	s := must(near.Open(context.Background(), bob.ID(), shout))
	defer s.Close()
	fmt.Fprint(s, "hello")
	check(s.CloseWrite())
	fmt.Printf("stream: %s\n", must(io.ReadAll(s)))

	s, err := near.Open(context.Background(), bob.ID(), secret)
	if err == nil {
		_, err = s.Next()
	}
	var refusal *mux.Error
	fmt.Println("refusal:", errors.As(err, &refusal) && refusal.Code == mux.CodeDenied, refusal.Text)
}

func connections(near, far *mux.Mux) {
	accepted := make(chan mux.Connection, 1)
	listening := mux.NewConnectionManager(far, func(_ identity.ID, c mux.Connection) { accepted <- c })
	defer listening.Close()
	dialing := mux.NewConnectionManager(near, func(identity.ID, mux.Connection) {})
	defer dialing.Close()
	c := must(dialing.Connect(context.Background(), bob.ID()))
	check(c.Send([]byte("a message")))
	fmt.Printf("connection: %s\n", must((<-accepted).Next()))
}

// toBob is a mux.Router.
type toBob struct{}

func (toBob) Branched(netip.Addr) bool                  { return false }
func (toBob) Route(addr netip.Addr) (identity.ID, bool) { return bob.ID(), addr == bobAddr }
func (toBob) Prefixes(identity.ID) []netip.Prefix {
	return []netip.Prefix{netip.PrefixFrom(bobAddr, 32)}
}

func tunnel(m *mux.Mux, filter *policy.Filter) {
	defer filter.Close()
	fmt.Println("bad name:", errors.Is(tun.Check("no/such/name"), tun.ErrInvalidName))
	device := must(tun.Open(tun.Config{Name: "example0", MTU: 1280, Addrs: []netip.Prefix{netip.PrefixFrom(aliceAddr, 16)}}))
	t := must(mux.NewTunnel(m, mux.TunnelConfig{Device: device, Filter: filter, Router: toBob{}}))
	fmt.Println("interface:", must(device.Name()), must(net.InterfaceByName("example0")).MTU)
	check(t.Close())
	<-t.Done()
}
