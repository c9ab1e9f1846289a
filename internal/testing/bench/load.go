//go:build linux

package main

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	"tunneld/internal/testing/lab"
)

const (
	smallPacket  = 64
	pingInterval = 5 * time.Millisecond
)

// A load is what iperf3's server received, and what that cost the daemons.
type load struct {
	Bytes, Seconds float64
	cpu            time.Duration
	resent         int // TCP segments
}

func (l load) gbits() float64 { return 8 * l.Bytes / 1e9 / l.Seconds }

func (l load) cpuPerGB() float64 { return l.cpu.Seconds() / (l.Bytes / 1e9) }

// resentPerMB counts at least one segment, so that two clean runs have a ratio.
func (l load) resentPerMB() float64 { return float64(max(l.resent, 1)) / megabytes(int(l.Bytes)) }

func (u tunnel) cpu() (total time.Duration) {
	for _, daemon := range u.daemons {
		total += daemon.Usage().CPU
	}
	return total
}

// startLoad starts iperf3 through the tunnel.
func (u tunnel) startLoad(duration time.Duration, flags ...string) (client, server *lab.Process) {
	server = u.to.Command("iperf3", "--server", "--one-off", "--forceflush").Start()
	server.Await("iperf3 to listen", func() bool { return strings.Contains(server.Log(), "listening") })
	flags = append(flags, "--json", "--client", u.target.String(), "--time", fmt.Sprint(int(duration.Seconds())))
	return u.from.Command("iperf3", flags...).Start(), server
}

func (u tunnel) load(t lab.T, duration time.Duration, flags ...string) load {
	before := u.cpu()
	client, server := u.startLoad(duration, flags...)
	client.Wait()
	server.Wait()

	var report struct {
		End struct {
			Received load                      `json:"sum_received"`
			Sent     struct{ Retransmits int } `json:"sum_sent"`
		}
	}
	if err := json.Unmarshal([]byte(client.Log()), &report); err != nil || report.End.Received.Bytes == 0 {
		t.Fatalf("iperf3 reported no traffic:\n%s", client.Log())
	}
	report.End.Received.cpu = u.cpu() - before
	report.End.Received.resent = report.End.Sent.Retransmits
	return report.End.Received
}

// loadedRTT is rtt beside a TCP flow, which runs until the pings are over.
func (u tunnel) loadedRTT(t lab.T, span time.Duration) time.Duration {
	client, server := u.startLoad(span + lab.Patience)
	server.Await("the flow to start", func() bool { return strings.Contains(server.Log(), "connected") })
	rtt := u.rtt(t, span)
	if !client.Running() {
		t.Fatalf("the flow ended before the pings:\n%s", client.Log())
	}
	client.Kill()
	server.Wait() // until the last of the flow has arrived
	return rtt
}

var pingTime = regexp.MustCompile(`time=([\d.]+) ms`)

// rtt returns the median round trip of pings over a span.
func (u tunnel) rtt(t lab.T, span time.Duration) time.Duration {
	return medianPing(t, u.from, u.target, int(span/pingInterval))
}

func medianPing(t lab.T, from *lab.Host, to netip.Addr, count int) time.Duration {
	printed := from.Command("ping", "-n", "-c", fmt.Sprint(count),
		"-i", fmt.Sprint(pingInterval.Seconds()), to.String()).Try().Stdout
	var times []time.Duration
	for _, match := range pingTime.FindAllStringSubmatch(printed, -1) {
		if d, err := time.ParseDuration(match[1] + "ms"); err == nil {
			times = append(times, d)
		}
	}
	if len(times) == 0 {
		t.Fatalf("no ping was answered:\n%s", printed)
	}
	slices.Sort(times)
	return times[len(times)/2]
}
