//go:build linux

package main

import (
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"

	"tunneld/internal/testing/lab"
)

const (
	streamBytes = 256 << 20
	resumeBytes = 1 << 30
	sinkPort    = 7000
	watchPause  = 10 * time.Millisecond
)

// A race is one round's Gbit/s by each way.
type race struct{ tcp, forward, send float64 }

var raceColumns = table[race]{
	{"TCP Gbit/s", func(r race) float64 { return r.tcp }},
	{"forward Gbit/s", func(r race) float64 { return r.forward }},
	{"send Gbit/s", func(r race) float64 { return r.send }},
}

func streams(t lab.T, s settings) {
	l := lab.New(t, lab.Options{})
	session := l.Host("server", lab.Public).Boot().HostSession()
	a, b := session.Join(l.Host("a", lab.Public)), session.Join(l.Host("b", lab.Public))
	a.AwaitDirect(b)
	a.Run("sh", "-ec", fmt.Sprintf("head -c %d /dev/urandom >small; cat small small small small >large", streamBytes))
	resumeHalfway(t, a, b)

	sink := b.Listen(sinkPort)
	go func() {
		for conn, err := sink.Accept(); err == nil; conn, err = sink.Accept() {
			_, _ = io.CopyN(io.Discard, conn, streamBytes) // the writer sees a failure
			conn.Close()
		}
	}()
	forward := a.Tunneld("forward", "8080", fmt.Sprint("b:", sinkPort)).Start()
	forward.Await("a listener", func() bool { return strings.Contains(forward.Log(), "Forwarding") })

	rounds := make([]race, s.rounds)
	for i := range rounds {
		rounds[i].tcp = gbits(func() { pour(t, a, netip.AddrPortFrom(b.Self.IPv4, sinkPort)) })
		rounds[i].forward = gbits(func() { pour(t, a, netip.MustParseAddrPort("127.0.0.1:8080")) })
		receive := b.Tunneld("receive", "inbox").Start()
		receive.Await("a place in line", func() bool { return strings.Contains(receive.Log(), "Waiting") })
		rounds[i].send = gbits(func() { a.Tunneld("send", "small", "b").Must() })
		b.Run("rm", "inbox/small")
	}
	raceColumns.header()
	raceColumns.row("256 MiB", rounds...)
}

func gbits(move func()) float64 {
	began := time.Now()
	move()
	return 8 * streamBytes / 1e9 / time.Since(began).Seconds()
}

// pour writes streamBytes to the sink, and waits for it to hang up.
func pour(t lab.T, from *lab.Node, to netip.AddrPort) {
	conn, err := from.Dial(to)
	if err != nil {
		t.Fatalf("%v", err)
	}
	defer conn.Close()
	piece := make([]byte, 1<<20)
	for i := 0; i < streamBytes/len(piece) && err == nil; i++ {
		_, err = conn.Write(piece)
	}
	if err == nil {
		_, err = io.Copy(io.Discard, conn)
	}
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// resumeHalfway kills the sending command and its daemon in the middle of a file.
func resumeHalfway(t lab.T, a, b *lab.Node) {
	began := time.Now()
	receive, send := b.Tunneld("receive", "inbox").Start(), a.Tunneld("send", "large", "b").Start()
	var peaks [4]int
	watchUntil := func(size int64) {
		for arrived, stalled := int64(0), time.Now(); arrived < size; time.Sleep(watchPause) {
			for i, p := range []*lab.Process{send, a.Daemon, b.Daemon, receive} {
				peaks[i] = max(peaks[i], p.Usage().Peak>>20)
			}
			if now := partSize(b); now > arrived {
				arrived, stalled = now, time.Now()
			} else if time.Since(stalled) > lab.Patience {
				t.Fatalf("the transfer stalled:\n%s%s", send.Log(), receive.Log())
			}
		}
	}
	watchUntil(resumeBytes / 2)
	send.Kill()
	a.Restart()
	send = a.Tunneld("send", "large", "b").Start()
	watchUntil(resumeBytes * 95 / 100) // a process that has gone cannot be measured
	if send.Wait() != 0 || receive.Wait() != 0 {
		t.Fatalf("the transfer failed:\n%s%s", send.Log(), receive.Log())
	}
	took := time.Since(began)
	b.Run("sh", "-ec", `cmp inbox/large "$0"; rm inbox/large "$0"`, filepath.Join(a.Dir, "large"))
	fmt.Printf("%sWhole after %.1f s. Peak MB: send %d, its daemon %d, the other daemon %d, receive %d\n\n",
		send.Log(), took.Seconds(), peaks[0], peaks[1], peaks[2], peaks[3])
}

func partSize(n *lab.Node) int64 {
	parts, _ := filepath.Glob(n.Dir + "/inbox/.tunneld-partial-*/*.part")
	for _, part := range parts {
		if info, err := os.Stat(part); err == nil {
			return info.Size()
		}
	}
	return 0
}
