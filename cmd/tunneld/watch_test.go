//go:build unix

package main

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"tunneld/identity"
	"tunneld/internal/api"
)

// crowd is a status with n idle peers, and then five that are relayed.
func crowd(n int) api.Status {
	status := api.Status{State: api.StateUp, Self: member("me", 1)}
	for i := range n + 5 {
		peer := api.Peer{Member: member(fmt.Sprintf("p%04d", i), 2), Online: true, Path: api.PathIdle}
		if i >= n {
			peer.Path, peer.Reason = api.PathRelay, "both NATs pick random ports"
		}
		status.Peers = append(status.Peers, peer)
	}
	return status
}

func TestStatusOfThousands(t *testing.T) {
	status := crowd(3000)
	status.Servers = []api.Server{{Address: "192.0.2.1:443", Connected: true, TCP: true}}
	var out strings.Builder
	printStatus(&printer{w: &out}, status, maxRows)
	assert.Less(t, strings.Count(out.String(), "\n"), maxRows+10)
	assert.Regexp(t, `p3004 .* relay\nand 2965 more: 2965 idle; --all`, out.String())
	assert.Contains(t, out.String(), "Each of p3000, p3001, p3002 and 2 more is relayed: both NATs")
	assert.Contains(t, out.String(), "192.0.2.1:443 is reached by TCP")

	piped := answering(t, api.GetStatus, func(api.None) (api.Status, error) { return status, nil }).run("status")
	assert.Equal(t, 3000, strings.Count(piped.stdout, " idle\n"))
}

func TestWatchFitsTheTerminal(t *testing.T) {
	for _, peers := range []int{0, 15, 3000} {
		for _, size := range [][2]int{{80, 24}, {200, 60}, {40, 14}, {1, 2}} {
			var out strings.Builder
			p := &printer{w: &out, colour: true, size: func() (int, int) { return size[0], size[1] }}
			p.redraw(sample{Status: new(crowd(peers))}.print)
			text := strings.NewReplacer(cursorHome, "", eraseLine, "", eraseBelow, "", plain, "", "\x1b[2m", "", "\x1b[33m", "").Replace(out.String())
			lines := strings.Split(text, "\n")
			assert.LessOrEqual(t, len(lines), size[1])
			for _, line := range lines {
				assert.LessOrEqual(t, len(line), size[0])
			}
			if size[0] > 1 {
				assert.Contains(t, text, "ports.", "the remark is whole")
			}
		}
	}
}

func TestRates(t *testing.T) {
	at := func(second int64, rx, tx uint64) sample {
		return sample{Time: time.Unix(second, 0), Status: &api.Status{Peers: []api.Peer{{RxBytes: rx, TxBytes: tx}}}}
	}
	assert.Equal(t, map[identity.ID]rates{{}: {500, 20}}, at(2, 3000, 40).ratesSince(at(0, 2000, 9000)), "tx has begun again")
	assert.Empty(t, at(2, 1, 1).ratesSince(at(0, 1, 1)))
	assert.Empty(t, at(2, 1, 1).ratesSince(sample{Error: "no daemon"}))
	for rate, want := range map[float64]string{0: "-", 10: "80 bit/s", 124_990: "1.0 Mbit/s", 1.5e9: "12 Gbit/s"} {
		assert.Equal(t, want, rateCell(rate).text)
	}
}

func FuzzMetricsAddress(f *testing.F) {
	for text, want := range map[string]string{
		"9107": "127.0.0.1:9107", ":9107": ":9107", "[::1]:9107": "[::1]:9107", "localhost:9107": "localhost:9107",
		"": "", "localhost": "", ":0": "", "::1:9107": "", "http://localhost:9107": "", "1.2.3:9107": "",
	} {
		got, err := parseMetricsAddress(text)
		assert.Equal(f, want, got)
		assert.Equal(f, want == "", err != nil, text)
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if address, err := parseMetricsAddress(text); err == nil {
			again, _ := parseMetricsAddress(address)
			assert.Equal(t, address, again)
		}
	})
}
