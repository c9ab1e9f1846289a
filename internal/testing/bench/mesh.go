//go:build linux

package main

import (
	"fmt"
	"io"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"tunneld/internal/testing/lab"
)

const (
	meshMetrics = "127.0.0.1:9107"
	meshPort    = 7000
	// meshLimit is how long a mesh has to go direct.
	meshLimit = 2 * time.Minute
)

// A meshSession has each member at a site of their own.
type meshSession struct {
	server  *lab.Node
	members []*lab.Node
	kinds   []lab.Kind // of each member
	sockets []*net.UDPConn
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
	session := l.Host("server", lab.Public).Boot("--metrics", meshMetrics).HostSession("--listen-tcp", ":443")
	s.server = session.Host
	for i := range members {
		s.kinds = append(s.kinds, kinds[i%len(kinds)])
		s.members = append(s.members, session.Join(l.Host(fmt.Sprint("m", i), s.kinds[i]), "--metrics", meshMetrics))
	}
	for _, n := range s.members {
		l.Await(n.Name+" to know everyone", func() bool { return int(metricsOf(t, n)["tunneld_members"]) == members+1 })
		s.sockets = append(s.sockets, n.ListenUDP(meshPort))
	}
	return s
}

// talk has every member send every other a datagram each second, until all that can be are direct.
func (s meshSession) talk(t lab.T) (r meshResult) {
	pairs := len(s.members) * (len(s.members) - 1) / 2
	for i, kind := range s.kinds {
		for _, other := range s.kinds[:i] {
			if canBePunched(kind, other) {
				r.punchable++
			}
		}
	}
	before := metricsOf(t, s.server)
	cpu, start := s.cpu(), time.Now()
	for r.relayed = r.punchable; r.relayed > 0 && r.took < meshLimit; {
		for range max(1, r.took/(10*time.Second)) { // asking costs the daemons CPU time too
			s.send(t)
			time.Sleep(time.Second)
		}
		r.took, r.cpuPerPair = time.Since(start), (s.cpu()-cpu)/time.Duration(pairs)
		r.relayed = s.indirectPairs(t) - (pairs - r.punchable)
	}
	r.drops = map[string]float64{}
	for series, count := range metricsOf(t, s.server) {
		if reason, ok := strings.CutPrefix(series, `tunneld_dropped_packets_total{layer="relay",reason="`); ok && count > before[series] {
			r.drops[strings.TrimSuffix(reason, `"}`)] = count - before[series]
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

func (s meshSession) send(t lab.T) {
	for i, socket := range s.sockets {
		for j, to := range s.members {
			if i != j {
				_, err := socket.WriteToUDPAddrPort([]byte("hello"), netip.AddrPortFrom(to.Self.IPv4, meshPort))
				must(t, err)
			}
		}
	}
}

// indirectPairs goes by the members' own counts, in which the server is a direct or an idle peer.
func (s meshSession) indirectPairs(t lab.T) int {
	ends := 0
	for _, n := range s.members {
		values := metricsOf(t, n)
		peers := func(path string) int { return int(values[`tunneld_peers{path="`+path+`"}`]) }
		ends += max(peers("relay")+peers("unreachable"), len(s.members)-1-peers("direct"))
	}
	return (ends + 1) / 2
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
