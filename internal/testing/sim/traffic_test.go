package sim

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/stretchr/testify/assert"

	"tunneld/internal/testing/segments"
	"tunneld/internal/wire/offload"
)

// Every machine answers on these UDP ports, takes uploads on the same of TCP, and asks from clientPort.
var ports = []uint16{1001, 1002, 1003}

const (
	clientPort   = 40000
	chatInterval = 1100 * time.Millisecond

	ipHeader, udpHeader = 20, 8
	protocolTCP         = 6
	runSize             = 30_000
)

// A flow is requests from one machine to a port of another, and their replies.
type flow struct {
	client, server *machine
	port           uint16
}

func (f flow) String() string { return fmt.Sprintf("%s > %s:%d", f.client.name, f.server.name, f.port) }

// A packet is UDP over IPv4. Its body tells who really sent it.
type packet struct {
	from, to netip.AddrPort
	body
}

type body struct {
	Sender uint8 // an index of world.machines
	Asked  int64 // when the request was sent, in Unix nanoseconds
}

func (p packet) isReply() bool { return p.to.Port() == clientPort }

func (p packet) marshal() []byte {
	size := ipHeader + udpHeader + binary.Size(p.body)
	b := []byte{0x45, 0, 0, byte(size), 0, 0, 0, 0, 64, 17, 0, 0}
	b = slices.Concat(b, p.from.Addr().AsSlice(), p.to.Addr().AsSlice())
	b, _ = binary.Append(b, binary.BigEndian, []uint16{p.from.Port(), p.to.Port(), uint16(size - ipHeader), 0})
	b, _ = binary.Append(b, binary.BigEndian, p.body)
	return b
}

func parsePacket(b []byte) (p packet, err error) {
	p.from = netip.AddrPortFrom(netip.AddrFrom4([4]byte(b[12:])), binary.BigEndian.Uint16(b[ipHeader:]))
	p.to = netip.AddrPortFrom(netip.AddrFrom4([4]byte(b[16:])), binary.BigEndian.Uint16(b[ipHeader+2:]))
	_, err = binary.Decode(b[ipHeader+udpHeader:], binary.BigEndian, &p.body)
	return p, err
}

func (m *machine) at(port uint16) netip.AddrPort { return netip.AddrPortFrom(m.self.Load().IPv4, port) }

func (m *machine) send(from, to netip.AddrPort, asked int64) {
	m.device.Load().send(offload.Frame{Packet: packet{from, to, body{m.index, asked}}.marshal()})
}

func (f flow) ask() {
	f.client.send(f.client.at(clientPort), f.server.at(f.port), time.Now().UnixNano())
}

// upload sends a long run of TCP, which gets no reply. Each byte is its place in the
// stream plus the sender's index.
func (f flow) upload() {
	f.client.device.Load().sendRun(segments.Run{
		From: f.client.at(clientPort), To: f.server.at(f.port), Segment: mtu - 40, Payload: uploaded[f.client.index:][:runSize],
	})
}

var uploaded = func() (b [runSize + 256]byte) {
	for i := range b {
		b[i] = byte(i)
	}
	return b
}()

func (m *machine) receiveSegment(b []byte) {
	r, whole := segments.ParseTCP(b)
	if len(r.Payload) == 0 { // the node's own reset of a flow that may not leave
		return
	}
	w, sender := m.w, r.Payload[0]-byte(r.Seq)
	w.mu.Lock()
	defer w.mu.Unlock()
	if !whole || !bytes.HasPrefix(uploaded[sender:][r.Seq:], r.Payload) {
		w.fail("%s got a damaged segment from %s", m.name, r.From)
		return
	}
	w.total["segments of runs checked"]++
	m.judge(w.machines[sender], packet{from: r.From, to: r.To})
}

// receive is the apps of a machine.
func (m *machine) receive(b []byte) {
	if b[9] == protocolTCP {
		m.receiveSegment(b)
		return
	}
	w := m.w
	p, err := parsePacket(b)
	if !assert.NoError(w, err) {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	sender := w.machines[p.Sender]
	m.judge(sender, p)
	if !p.isReply() {
		m.send(p.to, p.from, p.Asked)
	} else if f, asked := (flow{m, sender, p.from.Port()}), time.Unix(0, p.Asked); asked.After(w.answered[f]) {
		w.answered[f] = asked
	}
}

// changeSubject draws the flows that are tried from now on, allowed or not. It
// leaves some pairs idle.
func (w *world) changeSubject() {
	var chatter []flow
	machines := w.those((*machine).joined)
	for _, client := range machines {
		for _, server := range machines {
			if client != server && w.oneIn(3) {
				chatter = append(chatter, flow{client, server, pick(w, ports...)})
			}
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.chatter = chatter
}

func (w *world) chat(ctx context.Context) {
	for round := 0; ; round++ {
		select {
		case <-ctx.Done():
			return
		case <-time.After(chatInterval):
		}
		w.mu.Lock()
		for _, f := range w.chatter {
			f.ask()
		}
		if len(w.chatter) > 0 && round%3 == 0 {
			w.chatter[round/3%len(w.chatter)].upload()
		}
		w.mu.Unlock()
	}
}

// trespass has every machine, removed or not, try every port of every other: as
// itself, under a third's address, and with a reply that nobody asked for.
func (w *world) trespass() {
	machines, now := w.those((*machine).joined), time.Now().UnixNano()
	for _, m := range machines {
		for _, target := range machines {
			if m == target {
				continue
			}
			for _, port := range ports {
				flow{m, target, port}.ask()
				m.send(pick(w, machines...).at(clientPort), target.at(port), now)
				m.send(m.at(port), target.at(clientPort), 0)
			}
		}
	}
}
