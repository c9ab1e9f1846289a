//go:build linux

package lab

import (
	"math/rand/v2"
	"net"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
)

const (
	pingSize = 56
	// pingWait is how much longer than the lab's round trip a Ping waits.
	pingWait = 500 * time.Millisecond
	// stragglerWait is how long Pings.Stop waits before it calls a ping lost.
	stragglerWait = 5 * time.Second
)

// An echoer sends ICMP echo requests to one address, and picks out the replies.
type echoer struct {
	conn           net.PacketConn
	to             netip.Addr
	id             int
	request, reply icmp.Type
}

func (h *Host) newEchoer(to netip.Addr) *echoer {
	h.lab.t.Helper()
	e := &echoer{to: to, id: rand.N(1 << 16), request: ipv4.ICMPTypeEcho, reply: ipv4.ICMPTypeEchoReply}
	network := "ip4:1"
	if to.Is6() {
		network, e.request, e.reply = "ip6:58", ipv6.ICMPTypeEchoRequest, ipv6.ICMPTypeEchoReply
	}
	h.Must(func() (err error) {
		e.conn, err = net.ListenIP(network, nil)
		return err
	})
	return e
}

func (e *echoer) send(sequence, size int) error {
	message := icmp.Message{Type: e.request, Body: &icmp.Echo{ID: e.id, Seq: sequence, Data: make([]byte, size)}}
	packet, err := message.Marshal(nil)
	if err == nil {
		_, err = e.conn.WriteTo(packet, &net.IPAddr{IP: e.to.AsSlice()})
	}
	return err
}

// receive returns the sequence number of the next reply.
func (e *echoer) receive() (int, error) {
	buffer := make([]byte, 2048)
	for {
		n, _, err := e.conn.ReadFrom(buffer)
		if err != nil {
			return 0, err
		}
		message, err := icmp.ParseMessage(e.reply.Protocol(), buffer[:n])
		if err != nil || message.Type != e.reply {
			continue
		}
		if echo := message.Body.(*icmp.Echo); echo.ID == e.id {
			return echo.Seq, nil
		}
	}
}

// Ping reports whether one ping is answered promptly. On a busy machine it may
// not be, so use AwaitPing for an address that should answer.
func (h *Host) Ping(to netip.Addr) bool {
	h.lab.t.Helper()
	return h.PingSize(to, pingSize)
}

// PingSize is Ping with a payload of size bytes.
func (h *Host) PingSize(to netip.Addr, size int) bool {
	h.lab.t.Helper()
	e := h.newEchoer(to)
	defer e.conn.Close()
	if e.send(0, size) != nil {
		return false
	}
	check(h.lab.t, e.conn.SetReadDeadline(time.Now().Add(2*h.lab.options.RTT+pingWait)))
	_, err := e.receive()
	return err == nil
}

// AwaitPing pings until there is an answer, and returns how long that took.
func (h *Host) AwaitPing(to netip.Addr) time.Duration {
	h.lab.t.Helper()
	return h.lab.Await("a reply to "+h.Name+" from "+to.String(), func() bool { return h.Ping(to) })
}

// Pings is a steady stream of pings, to find what a fault costs.
type Pings struct {
	host   *Host
	echoer *echoer
	quit   func() // returns once the last ping is sent

	mu       sync.Mutex
	report   PingReport
	pending  map[int]bool
	lastSeen time.Time
}

// A PingReport sums up a stream of pings.
type PingReport struct {
	Sent, Answered int
	// Silence is the longest time without a reply.
	Silence time.Duration
}

// StartPings sends a ping at once, and then one every interval until Stop.
func (h *Host) StartPings(to netip.Addr, interval time.Duration) *Pings {
	h.lab.t.Helper()
	p := &Pings{host: h, echoer: h.newEchoer(to), pending: map[int]bool{}, lastSeen: time.Now()}
	quit := make(chan struct{})
	var sender sync.WaitGroup
	sender.Go(func() { p.send(interval, quit) })
	go p.receive()
	p.quit = sync.OnceFunc(func() {
		close(quit)
		sender.Wait()
	})
	h.lab.t.Cleanup(func() {
		p.quit()
		p.echoer.conn.Close()
	})
	return p
}

func (p *Pings) send(interval time.Duration, quit <-chan struct{}) {
	ticks := time.Tick(interval)
	for sequence := uint16(0); ; sequence++ {
		p.mu.Lock()
		p.report.Sent++
		p.pending[int(sequence)] = true
		p.mu.Unlock()
		_ = p.echoer.send(int(sequence), pingSize) // one that cannot be sent counts as lost
		select {
		case <-quit:
			return
		case <-ticks:
		}
	}
}

func (p *Pings) receive() {
	for {
		sequence, err := p.echoer.receive()
		if err != nil {
			return
		}
		p.mu.Lock()
		if p.pending[sequence] {
			delete(p.pending, sequence)
			p.report.Answered++
			p.report.Silence = max(p.report.Silence, time.Since(p.lastSeen))
			p.lastSeen = time.Now()
		}
		p.mu.Unlock()
	}
}

// Report sums up the stream so far. Its silence includes one that still lasts.
func (p *Pings) Report() PingReport {
	p.mu.Lock()
	defer p.mu.Unlock()
	report := p.report
	report.Silence = max(report.Silence, time.Since(p.lastSeen))
	return report
}

// AwaitReplies waits for n more replies.
func (p *Pings) AwaitReplies(n int) {
	p.host.lab.t.Helper()
	n += p.Report().Answered
	p.host.lab.Await("replies to "+p.host.Name+"'s pings", func() bool { return p.Report().Answered >= n })
}

// Stop ends the stream, waits for the replies still on their way, and sums up.
func (p *Pings) Stop() PingReport {
	p.quit()
	report := p.Report()
	for end := time.Now().Add(stragglerWait); report.Answered < report.Sent && time.Now().Before(end); {
		time.Sleep(pollEvery)
		report.Answered = p.Report().Answered
	}
	return report
}
