package simnet

import (
	"fmt"
	"net/netip"
	"strings"
	"time"
)

// A Fate is how a datagram's journey ended.
type Fate string

// Every datagram that is written meets one of these.
const (
	Delivered  Fate = "delivered"
	Lost       Fate = "lost"        // by chance
	Severed    Fate = "cut"         // by Net.Cut
	Dropped    Fate = "dropped"     // by Net.SetDrop
	Blocked    Fate = "blocked"     // by Host.BlockUDP
	TooBig     Fate = "too big"     // for a site's MTU
	Expired    Fate = "TTL expired" // at a router or in the core
	Filtered   Fate = "filtered"    // by a router
	NoRoute    Fate = "no route"    // nothing has the address
	NoSocket   Fate = "no socket"   // nothing listens on the port
	Overflowed Fate = "overflowed"  // the socket's reader is too slow
)

// A Datagram is the record of one UDP datagram.
type Datagram struct {
	Time     time.Duration  // when it was sent, since New
	Sender   *Host          // who sent it
	Receiver *Host          // nil unless it reached a host
	From     netip.AddrPort // its source, as translated where it ended
	To       netip.AddrPort // as the sender wrote it
	TTL      int            // as sent
	Size     int
	Payload  []byte // borrowed: copy it to keep it
	Fate     Fate
}

func (d Datagram) String() string {
	line := fmt.Sprintf("%10.4fs %s %s > %s, %d bytes", d.Time.Seconds(), d.Sender, d.From, d.To, d.Size)
	if len(d.Payload) > 0 {
		line += fmt.Sprintf(", type %#02x", d.Payload[0])
	}
	if d.TTL != defaultTTL {
		line += fmt.Sprintf(", TTL %d", d.TTL)
	}
	line += ": " + string(d.Fate)
	if d.Receiver != nil {
		line += " at " + d.Receiver.name
	}
	return line
}

// Tap has f called for each datagram once its fate is known. The network is
// locked meanwhile, so f must neither block nor call the simulation.
func (n *Net) Tap(f func(Datagram)) { n.locked(func() { n.taps = append(n.taps, f) }) }

// SetDrop has each datagram shown to drop as it leaves its socket, and discards
// those for which it returns true. The rules of Tap apply. Nil drops nothing.
func (n *Net) SetDrop(drop func(Datagram) bool) { n.locked(func() { n.drop = drop }) }

// A Test is the part of [testing.TB] that Narrate needs.
type Test interface {
	Cleanup(func())
	Failed() bool
	Logf(format string, args ...any)
}

// storyLength is how many datagrams Narrate remembers.
const storyLength = 500

// Narrate logs the last datagrams if the test fails.
func (n *Net) Narrate(t Test) {
	var (
		ring  [storyLength]Datagram
		types [storyLength]byte
		count int
	)
	n.Tap(func(d Datagram) {
		i := count % storyLength
		d.Payload = append(types[i:i], d.Payload[:min(d.Size, 1)]...)
		ring[i] = d
		count++
	})
	t.Cleanup(func() {
		if !t.Failed() {
			return
		}
		n.mu.Lock()
		defer n.mu.Unlock()
		var story strings.Builder
		for i := max(0, count-storyLength); i < count; i++ {
			fmt.Fprintln(&story, ring[i%storyLength])
		}
		t.Logf("the last of %d datagrams, with seed %d:\n%s", count, n.seed, &story)
	})
}

func (p *packet) describe(fate Fate) Datagram {
	return Datagram{
		Time: p.sentAt.Sub(p.sender.net.start), Sender: p.sender, Receiver: p.receiver,
		From: p.from, To: p.sentTo, TTL: p.sentTTL, Size: len(p.payload), Payload: p.payload, Fate: fate,
	}
}

func (p *packet) report(fate Fate) {
	for _, tap := range p.sender.net.taps {
		tap(p.describe(fate))
	}
}
