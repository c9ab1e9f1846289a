//go:build linux

package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"tunneld/internal/api"
	"tunneld/internal/testing/lab"
)

const (
	meshMetrics = "127.0.0.1:9107"
	// meshLimit is how long a mesh has to go direct.
	meshLimit = 2 * time.Minute
)

// A meshSession has each member at a site of their own.
type meshSession struct {
	server  *lab.Node
	members []*lab.Node
	kinds   []lab.Kind // of each member
}

type meshResult struct {
	punchable, relayed int // pairs
	took, cpuPerPair   time.Duration
	drops              map[string]float64 // at the server
}

func mesh(t lab.T, s settings) {
	homes, mixed := []lab.Kind{lab.Home}, []lab.Kind{lab.Home, lab.Sequential, lab.Leaky, lab.Random}
	results := table[meshResult]{
		{"can be punched", func(r meshResult) float64 { return float64(r.punchable) }},
		{"still relayed", func(r meshResult) float64 { return float64(r.relayed) }},
		{"after s", func(r meshResult) float64 { return r.took.Seconds() }},
		{"CPU ms a pair", func(r meshResult) float64 { return r.cpuPerPair.Seconds() * 1000 }},
	}
	results.header()
	for _, row := range []struct {
		name    string
		members int
		kinds   []lab.Kind
	}{{"homes", 10, homes}, {"homes", 20, homes}, {"mixed", 12, mixed}, {"mixed", 20, mixed}} {
		label := fmt.Sprint(row.members, " ", row.name)
		if !s.match.MatchString(label) {
			continue
		}
		var result meshResult
		lab.Scope(t, func(t lab.T) { result = newMeshSession(t, row.members, row.kinds).talk(t) })
		results.row(label, result)
		for _, reason := range slices.Sorted(maps.Keys(result.drops)) {
			fmt.Printf("  the server dropped %.0f as %s\n", result.drops[reason], reason)
		}
	}
}

// newMeshSession gives its members the kinds of NAT in turn.
func newMeshSession(t lab.T, members int, kinds []lab.Kind) (s meshSession) {
	l := lab.New(t, lab.Options{RTT: internetRTT})
	session := l.Host("server", lab.Public).Boot("--metrics", meshMetrics).HostSession()
	s.server = session.Host
	for i := range members {
		s.kinds = append(s.kinds, kinds[i%len(kinds)])
		s.members = append(s.members, session.Join(l.Host(fmt.Sprint("m", i), s.kinds[i]), "--metrics", meshMetrics))
	}
	for _, n := range s.members {
		l.Await(n.Name+" to know everyone", func() bool { return int(metricsOf(t, n)["tunneld_members"]) == members+1 })
	}
	return s
}

// talk has every member ping every other once a second, until all that can be are direct.
func (s meshSession) talk(t lab.T) (r meshResult) {
	cpu, start := s.cpu(), time.Now()
	hopeless := 0
	for i, from := range s.members {
		for j, to := range s.members {
			if i != j {
				from.StartPings(to.Self.IPv4, time.Second)
			}
			switch {
			case i >= j:
			case canBePunched(s.kinds[i], s.kinds[j]):
				r.punchable++
			default:
				hopeless++
			}
		}
	}
	for r.relayed = r.punchable; r.relayed > 0 && time.Since(start) < meshLimit; {
		time.Sleep(max(time.Second, time.Since(start)/10)) // asking costs the daemons CPU time too
		r.took, r.cpuPerPair = time.Since(start), (s.cpu()-cpu)/time.Duration(r.punchable+hopeless)
		r.relayed = r.punchable - s.directPairs()
	}
	r.drops = map[string]float64{}
	for series, count := range metricsOf(t, s.server) {
		if reason, ok := strings.CutPrefix(series, `tunneld_dropped_packets_total{layer="relay",reason="`); ok && count > 0 {
			r.drops[strings.TrimSuffix(reason, `"}`)] = count
		}
	}
	return r
}

func canBePunched(a, b lab.Kind) bool {
	varies := func(k lab.Kind) bool { return k == lab.Sequential || k == lab.Random }
	return !varies(a) || !varies(b) || a != lab.Random && b != lab.Random
}

func (s meshSession) cpu() time.Duration {
	total := s.server.Daemon.Usage().CPU
	for _, n := range s.members {
		total += n.Daemon.Usage().CPU
	}
	return total
}

// directPairs counts the pairs of members whose ends both say that they are direct.
func (s meshSession) directPairs() (pairs int) {
	ends := map[[2]string]int{}
	for _, n := range s.members {
		for _, peer := range n.Status().Peers {
			pair := [2]string{min(n.Name, peer.Name), max(n.Name, peer.Name)}
			if peer.Path == api.PathDirect {
				if ends[pair]++; ends[pair] == 2 {
					pairs++
				}
			}
		}
	}
	return pairs
}

func metricsOf(t lab.T, n *lab.Node) map[string]float64 {
	response, err := n.Web().Get("http://" + meshMetrics + "/metrics") //nolint:noctx // the client has a timeout
	must(t, err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	must(t, err)
	values := map[string]float64{}
	for line := range strings.Lines(string(page)) {
		series, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		if number, err := strconv.ParseFloat(value, 64); err == nil {
			values[series] = number
		}
	}
	return values
}
