//go:build linux

package main

import (
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"tunneld/internal/testing/lab"
)

const (
	streamBytes = 256 << 20
	resumeBytes = 1 << 30
	sinkPort    = 7000
	watchPause  = 10 * time.Millisecond
)

var streamColumns = table[load]{
	{"Gbit/s", load.gbits},
	{"CPU s/GB", load.cpuPerGB},
}

func streams(t lab.T, s settings) {
	if s.match.MatchString("resume") {
		lab.Scope(t, resumeHalfway)
	}
	streamColumns.header()
	lab.Scope(t, func(t lab.T) { race(t, s, "wire", setup{wire: true}) })
	lab.Scope(t, func(t lab.T) { race(t, s, "veth", setup{}) })
}

// race counts the CPU time of both daemons, and of the commands.
func race(t lab.T, s settings, name string, on setup) {
	_, _, a, b := on.members(t)
	a.AwaitDirect(b)
	makeSmall := sync.OnceFunc(func() { makeFile(a, "small", streamBytes) })

	sink := b.Listen(sinkPort)
	go func() {
		for conn, err := sink.Accept(); err == nil; conn, err = sink.Accept() {
			_, _ = io.CopyN(io.Discard, conn, streamBytes) // the writer sees a failure
			conn.Close()
		}
	}()
	ways := []struct {
		name string
		move func() load
	}{
		{"tcp", func() load { return pour(t, a, netip.AddrPortFrom(b.Self.IPv4, sinkPort)) }},
		{"forward", func() load { return forward(t, a) }},
		{"send", func() load { makeSmall(); return send(a, b) }},
	}
	daemons := tunnel{daemons: []*lab.Process{a.Daemon, b.Daemon}}
	for _, way := range ways {
		label := name + ": " + way.name
		if !s.match.MatchString(label) {
			continue
		}
		rounds := make([]load, s.rounds)
		for i := range rounds {
			before := daemons.cpu()
			rounds[i] = way.move()
			rounds[i].cpu += daemons.cpu() - before
		}
		streamColumns.row(label, rounds...)
	}
}

func makeFile(n *lab.Node, name string, size int) {
	n.Run("sh", "-ec", fmt.Sprintf("head -c %d /dev/urandom >%s; sync %[2]s", size, name))
}

func forward(t lab.T, a *lab.Node) load {
	command := a.Tunneld("forward", "8080", fmt.Sprint("b:", sinkPort)).Start()
	command.Await("a listener", func() bool { return strings.Contains(command.Log(), "Forwarding") })
	poured := pour(t, a, netip.MustParseAddrPort("127.0.0.1:8080"))
	command.Stop()
	poured.cpu = command.TotalCPU()
	return poured
}

// send lasts until the file is on the receiver's disk.
func send(a, b *lab.Node) load {
	receiver := b.Tunneld("receive", "inbox").Start()
	receiver.Await("a place in line", func() bool { return strings.Contains(receiver.Log(), "Waiting") })
	began := time.Now()
	sender := a.Tunneld("send", "small", "b").Start()
	sender.Wait()
	sent := load{Bytes: streamBytes, Seconds: time.Since(began).Seconds()}
	sent.cpu = sender.TotalCPU() + receiver.TotalCPU()
	b.Run("rm", "inbox/small") // which is there only if all went well
	return sent
}

// pour writes streamBytes to the sink, and waits for it to hang up.
func pour(t lab.T, from *lab.Node, to netip.AddrPort) load {
	began := time.Now()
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
	return load{Bytes: streamBytes, Seconds: time.Since(began).Seconds()}
}

// resumeHalfway kills the sending command and its daemon in the middle of a file.
func resumeHalfway(t lab.T) {
	_, _, a, b := setup{}.members(t)
	a.AwaitDirect(b)
	makeFile(a, "large", resumeBytes)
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
