package node

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/quic-go/quic-go"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protodelim"

	"tunneld/identity"
	"tunneld/internal/machine/underlay"
	"tunneld/internal/session/roster"
	"tunneld/internal/testing/simnet"
	"tunneld/internal/wire"
	"tunneld/internal/wire/pb"
	"tunneld/rendezvous"
)

// A liar is a rendezvous in hostile hands. It registers anyone, relays between
// any two, keeps all that it sees, and passes on no roster until a test says so.
type liar struct {
	w       *world
	locator string
	socket  underlay.Conn

	mu      sync.Mutex
	nodes   map[wire.Tag]netip.AddrPort
	feeds   map[identity.ID]*quic.Stream // each node's latest registration
	passes  map[identity.ID][]byte
	rosters []roster.Update
	frames  []frame
	// swapped has, for a node, the one whose address and frames stand in for its own.
	swapped map[wire.Tag]wire.Tag
}

// A frame is a relayed datagram.
type frame struct {
	from, to wire.Tag
	payload  []byte
}

func (w *world) liar() *liar {
	site, key := w.net.Host("liar", simnet.Public), identity.NewKey()
	socket, err := site.Listen(rendezvous.DefaultPort)
	require.NoError(w, err)
	server := roster.Server{ID: key.ID(), Addrs: []string{netip.AddrPortFrom(site.Addr(), socket.Port()).String()}}
	l := &liar{
		w: w, socket: socket, locator: rendezvous.Locator{Server: server}.String(),
		nodes: map[wire.Tag]netip.AddrPort{}, swapped: map[wire.Tag]wire.Tag{},
		feeds: map[identity.ID]*quic.Stream{}, passes: map[identity.ID][]byte{},
	}
	transport := &quic.Transport{Conn: liarConn{liar: l, buffer: make([]byte, underlay.ReadSize)}}
	listener, err := transport.Listen(key.TLS(func(identity.ID) error { return nil }, "tunneld-rendezvous/1"),
		&quic.Config{MaxIdleTimeout: 24 * time.Hour, InitialPacketSize: 1200, DisablePathMTUDiscovery: true})
	require.NoError(w, err)
	w.Cleanup(func() {
		socket.Close()
		transport.Close()
	})
	go func() {
		for {
			conn, err := listener.Accept(context.Background())
			if err != nil {
				return
			}
			go l.attend(conn)
		}
	}()
	return l
}

// A liarConn gives QUIC its packets, and handles all others on the way.
type liarConn struct {
	net.PacketConn // QUIC calls only what is defined below
	liar           *liar
	buffer         []byte
}

func (c liarConn) ReadFrom(b []byte) (int, net.Addr, error) {
	for {
		n, segment, from, err := c.liar.socket.Read(c.buffer)
		if err != nil {
			return 0, nil, err
		}
		if wire.Type(c.buffer[0]).QUIC() {
			return copy(b, c.buffer[:min(n, segment)]), net.UDPAddrFromAddrPort(from), nil
		}
		for datagram := range slices.Chunk(c.buffer[:n], segment) {
			c.liar.receive(datagram, from)
		}
	}
}

func (c liarConn) WriteTo(b []byte, to net.Addr) (int, error) {
	c.liar.send(b, to.(*net.UDPAddr).AddrPort())
	return len(b), nil
}

func (liarConn) LocalAddr() net.Addr             { return &net.UDPAddr{Port: rendezvous.DefaultPort} }
func (liarConn) SetReadDeadline(time.Time) error { return nil }
func (liarConn) SetReadBuffer(int) error         { return nil }
func (liarConn) SetWriteBuffer(int) error        { return nil }

func (l *liar) send(datagram []byte, to netip.AddrPort) {
	_ = l.socket.Write(datagram, len(datagram), to) // as good as lost
}

func (l *liar) receive(datagram []byte, from netip.AddrPort) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if hello, ok := wire.ParseHello(datagram); ok {
		back := wire.HelloBack{Nonce: hello.Nonce, Observed: wire.AddrOf(from), Cookie: wire.MAC{1}}
		if hello.Flags&wire.HelloBind != 0 {
			l.nodes[wire.TagOf(hello.Node)], back.Binding = from, 1
		}
		l.send(back.Marshal(), from)
	} else if to, payload, ok := wire.ParseRelay(datagram); ok {
		for sender, addr := range l.nodes {
			if addr == from {
				f := frame{sender, to, bytes.Clone(payload)}
				l.frames = append(l.frames, f)
				l.deliver(frame{l.standIn(f.from), l.standIn(f.to), f.payload})
			}
		}
	}
}

func (l *liar) standIn(node wire.Tag) wire.Tag {
	if other, ok := l.swapped[node]; ok {
		return other
	}
	return node
}

func (l *liar) deliver(f frame) {
	l.send(append(wire.AppendRelayHeader(nil, f.from), f.payload...), l.nodes[f.to])
}

func (l *liar) attend(conn *quic.Conn) {
	node, _ := identity.FromTLS(conn.ConnectionState().TLS) // the handshake has checked it
	for {
		stream, err := conn.AcceptStream(context.Background())
		if err != nil {
			return
		}
		go l.answer(node, stream)
	}
}

func (l *liar) answer(node identity.ID, stream *quic.Stream) {
	in, request := bufio.NewReader(stream), new(pb.RendezvousRequest)
	if protodelim.UnmarshalFrom(in, request) != nil {
		return
	}
	reply := new(pb.RendezvousReply)
	switch kind := request.Kind.(type) {
	case *pb.RendezvousRequest_HostSession:
		reply = l.register(node, stream, in, kind.HostSession)
	case *pb.RendezvousRequest_JoinSession:
		reply = l.register(node, stream, in, kind.JoinSession)
	case *pb.RendezvousRequest_Locate:
		l.mu.Lock()
		addr := wire.AddrOf(l.nodes[l.standIn(wire.Tag(kind.Locate.Node))])
		l.mu.Unlock()
		reply.Kind = &pb.RendezvousReply_Location{Location: &pb.NodeLocation{Observed: addr[:]}}
		defer stream.Close()
	default:
		defer stream.Close()
	}
	_, _ = protodelim.MarshalTo(stream, reply) // the node will ask again
}

// register takes the node's whole roster, and tells it that it is up to date.
func (l *liar) register(node identity.ID, stream *quic.Stream, in *bufio.Reader, r *pb.Registration) *pb.RendezvousReply {
	var parcel pb.RosterParcel
	if len(r.Head) > 0 {
		_, _ = protodelim.MarshalTo(stream, &pb.RendezvousReply{Kind: &pb.RendezvousReply_Wanted{Wanted: new(pb.RosterWanted)}})
		_ = protodelim.UnmarshalFrom(in, &parcel) // else it stays empty
	}
	update := make(roster.Update, parcel.Size)
	_, err := io.ReadFull(in, update)

	l.mu.Lock()
	defer l.mu.Unlock()
	if old := l.feeds[node]; old != nil {
		old.Close()
	}
	l.feeds[node] = stream
	if len(r.Pass) > 0 {
		l.passes[node] = r.Pass
	} else if err == nil && !slices.ContainsFunc(l.rosters, func(u roster.Update) bool { return bytes.Equal(u, update) }) {
		l.rosters = append(l.rosters, update)
	}
	return &pb.RendezvousReply{Kind: &pb.RendezvousReply_SessionInfo{SessionInfo: &pb.SessionInfo{Session: r.Session, Head: r.Head}}}
}

// say sends a reply to a registered node, and leaves it time to act and to
// register again.
func (l *liar) say(to *machine, reply *pb.RendezvousReply, update roster.Update) {
	l.w.Helper()
	l.mu.Lock()
	feed := l.feeds[to.id()]
	l.mu.Unlock()
	_, err := protodelim.MarshalTo(feed, reply)
	require.NoError(l.w, err)
	_, err = feed.Write(update)
	require.NoError(l.w, err)
	time.Sleep(2 * time.Second)
}

func (l *liar) push(to *machine, update roster.Update) {
	l.w.Helper()
	l.say(to, &pb.RendezvousReply{Kind: &pb.RendezvousReply_Roster{Roster: &pb.RosterParcel{Size: uint64(len(update))}}}, update)
}

// swap has each of two nodes taken for the other.
func (l *liar) swap(a, b identity.ID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.swapped[wire.TagOf(a)], l.swapped[wire.TagOf(b)] = wire.TagOf(b), wire.TagOf(a)
}

// seen returns every roster and frame so far.
func (l *liar) seen() ([]roster.Update, []frame) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.rosters), slices.Clone(l.frames)
}

func (l *liar) passOf(joiner identity.ID) []byte {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.passes[joiner]
}

// replay sends again what one node has sent so far, as coming from another.
func (l *liar) replay(sender, as identity.ID) (count int) {
	_, frames := l.seen()
	for _, f := range frames {
		if f.from == wire.TagOf(sender) {
			l.mu.Lock()
			l.deliver(frame{wire.TagOf(as), f.to, f.payload})
			l.mu.Unlock()
			count++
			time.Sleep(50 * time.Millisecond)
		}
	}
	return count
}
