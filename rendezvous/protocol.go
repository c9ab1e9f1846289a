package rendezvous

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"time"

	"github.com/quic-go/quic-go"
	"google.golang.org/protobuf/proto"

	"tunneld/internal/session/roster"
	"tunneld/internal/wire"
	"tunneld/internal/wire/pb"
)

const (
	alpn       = "tunneld-rendezvous/1"
	packetSize = 1200

	codeClosed  quic.ApplicationErrorCode = 0
	codeGoodbye quic.ApplicationErrorCode = 1 // the node or the server is going offline
)

// closeCode is a goodbye if life, that of a whole client or server, has ended.
func closeCode(life context.Context) quic.ApplicationErrorCode {
	if life.Err() != nil {
		return codeGoodbye
	}
	return codeClosed
}

func saidGoodbye(err error) bool {
	closed, ok := errors.AsType[*quic.ApplicationError](err)
	return ok && closed.Remote && closed.ErrorCode == codeGoodbye || errors.Is(err, errGoodbye)
}

// quicConfig leaves liveness to the Hellos: an idle connection sends nothing.
func quicConfig(incomingStreams int64, window uint64) *quic.Config {
	return &quic.Config{
		MaxIdleTimeout:                 10 * 365 * 24 * time.Hour,
		InitialPacketSize:              packetSize,
		DisablePathMTUDiscovery:        true,
		MaxIncomingStreams:             incomingStreams,
		MaxIncomingUniStreams:          -1,
		InitialStreamReceiveWindow:     32 << 10,
		InitialConnectionReceiveWindow: 48 << 10,
		MaxStreamReceiveWindow:         window,
		MaxConnectionReceiveWindow:     window,
	}
}

// noBuffers keeps quic-go from warning that it cannot size a socket's buffers.
type noBuffers struct{}

func (noBuffers) SetReadBuffer(int) error  { return nil }
func (noBuffers) SetWriteBuffer(int) error { return nil }

// An exchange is the stream of one request and all that follows from it.
type exchange struct {
	*quic.Stream
	conn *quic.Conn
}

// abort ends both directions, and fails any call that is blocked on them.
func (x exchange) abort() {
	x.CancelRead(0)
	x.CancelWrite(0)
}

func writeMessage(w io.Writer, m proto.Message) error {
	b, err := proto.MarshalOptions{}.MarshalAppend(binary.AppendUvarint(nil, uint64(proto.Size(m))), m)
	if err == nil {
		_, err = w.Write(b)
	}
	return err
}

// writeRoster writes m, which announces update, and then update. A small update
// shares a packet with m. A large one is not copied, so that any number of streams
// can share it.
func writeRoster(w io.Writer, m proto.Message, update roster.Update) error {
	first := min(len(update), packetSize)
	var b bytes.Buffer
	if err := writeMessage(&b, m); err != nil {
		return err
	}
	b.Write(update[:first])
	_, err := (&net.Buffers{b.Bytes(), update[first:]}).WriteTo(w)
	return err
}

// news is a reply, with the update that it announced.
type news struct {
	reply  *pb.RendezvousReply
	update roster.Update
	err    error
}

func readReply(r io.Reader, limit uint64) news {
	n := news{reply: new(pb.RendezvousReply)}
	n.err = readMessage(r, n.reply, limit)
	if parcel := n.reply.GetRoster(); n.err == nil && parcel != nil {
		n.update, n.err = readSized(r, parcel.Size, maxUpdate)
	}
	return n
}

// readMessage reads one message and not a byte more.
func readMessage(r io.Reader, m proto.Message, limit uint64) error {
	size, err := binary.ReadUvarint(byteReader{r})
	if err != nil {
		return err
	}
	b, err := readSized(r, size, limit)
	if err != nil {
		return err
	}
	return proto.Unmarshal(b, m)
}

// readSized reads size bytes. Memory grows with the bytes that arrive, not with
// the size that is claimed.
func readSized(r io.Reader, size, limit uint64) ([]byte, error) {
	if size > limit {
		return nil, fmt.Errorf("a message of %d bytes is over the limit of %d", size, limit)
	}
	b, err := io.ReadAll(io.LimitReader(r, int64(size)))
	if err == nil && uint64(len(b)) < size {
		err = io.ErrUnexpectedEOF
	}
	return b, err
}

type byteReader struct{ io.Reader }

func (r byteReader) ReadByte() (byte, error) {
	var b [1]byte
	_, err := io.ReadFull(r, b[:])
	return b[0], err
}

func parcelOf(r *roster.Roster, update roster.Update) *pb.RosterParcel {
	return &pb.RosterParcel{Head: encodeHead(r), Size: uint64(len(update))}
}

// encodeHead returns nothing for a nil roster.
func encodeHead(r *roster.Roster) []byte {
	if r == nil {
		return nil
	}
	b, _ := r.Head().MarshalBinary() // a roster's own head always encodes
	return b
}

func decodeHead(b []byte) (roster.Head, error) {
	if len(b) == 0 {
		return roster.Head{}, nil
	}
	return roster.ParseHead(b)
}

func encodeAddr(addr netip.AddrPort) []byte {
	encoded := wire.AddrOf(addr)
	return encoded[:]
}

func decodeAddr(b []byte) netip.AddrPort {
	if len(b) != len(wire.Addr{}) {
		return netip.AddrPort{}
	}
	return wire.Addr(b).AddrPort()
}

func encodeAddrs(addrs []netip.AddrPort) (encoded [][]byte) {
	for _, addr := range addrs[:min(len(addrs), maxPrivateAddrs)] {
		encoded = append(encoded, encodeAddr(addr))
	}
	return encoded
}

// decodeAddrs leaves out what it cannot read.
func decodeAddrs(encoded [][]byte) (addrs []netip.AddrPort) {
	for _, b := range encoded[:min(len(encoded), maxPrivateAddrs)] {
		if addr := decodeAddr(b); addr.IsValid() {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}
