package sim

import (
	"context"
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/stretchr/testify/assert"
)

// Every machine answers on these UDP ports, and asks from clientPort.
var ports = []uint16{1001, 1002, 1003}

const (
	clientPort   = 40000
	chatInterval = 1100 * time.Millisecond

	ipHeader, udpHeader = 20, 8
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
	m.device.Load().send(packet{from, to, body{m.index, asked}}.marshal())
}

func (f flow) ask() {
	f.client.send(f.client.at(clientPort), f.server.at(f.port), time.Now().UnixNano())
}

// receive is the apps of a machine.
func (m *machine) receive(b []byte) {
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
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(chatInterval):
		}
		w.mu.Lock()
		for _, f := range w.chatter {
			f.ask()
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
