package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"tunneld/internal/api"
)

const (
	// maxRows is how many peers a terminal is shown unasked.
	maxRows = 40
	// maxNamed is how many peers a remark names.
	maxNamed = 3
)

// foremost keeps, in their order, the rows peers that matter most, and sums up the others.
func foremost(peers []api.Peer, rows int) (kept []api.Peer, others string) {
	if len(peers) <= rows {
		return peers, ""
	}
	ranked := slices.Clone(peers)
	slices.SortStableFunc(ranked, func(a, b api.Peer) int { return cmp.Compare(rank(a), rank(b)) })
	var counts [len(rankNames)]int
	for _, peer := range ranked[rows:] {
		counts[rank(peer)]++
	}
	var parts []string
	for r, n := range counts {
		if n > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", n, rankNames[r]))
		}
	}
	kept = ranked[:rows]
	slices.SortFunc(kept, func(a, b api.Peer) int { return strings.Compare(a.Name, b.Name) })
	return kept, fmt.Sprintf("and %d more: %s", len(peers)-rows, strings.Join(parts, ", "))
}

var rankNames = [...]string{"unreachable", "relayed", "direct", "idle", "unknown", "offline"}

func rank(peer api.Peer) int {
	if peer.Unknown {
		return len(rankNames) - 2
	}
	if !peer.Online {
		return len(rankNames) - 1
	}
	if r := slices.Index([]api.Path{api.PathUnreachable, api.PathRelay, api.PathDirect}, peer.Path); r >= 0 {
		return r
	}
	return len(rankNames) - 3
}

// explainPaths gives one sentence to all the peers that share a path and a reason.
func explainPaths(peers []api.Peer) (lines []string) {
	type cause struct {
		path   api.Path
		reason string
	}
	var causes []cause
	names := make(map[cause][]string)
	for _, peer := range peers {
		if c := (cause{peer.Path, peer.Reason}); c.reason != "" {
			if names[c] == nil {
				causes = append(causes, c)
			}
			names[c] = append(names[c], peer.Name)
		}
	}
	for _, c := range causes {
		lines = append(lines, explainPath(eachOf(names[c]), c.path, c.reason))
	}
	return lines
}

// eachOf makes names the subject of a singular verb, as a reason is worded for one peer.
func eachOf(names []string) string {
	last := len(names) - 1
	switch {
	case last == 0:
		return names[0]
	case last > maxNamed:
		return fmt.Sprintf("Each of %s and %d more", strings.Join(names[:maxNamed], ", "), len(names)-maxNamed)
	}
	return fmt.Sprintf("Each of %s and %s", strings.Join(names[:last], ", "), names[last])
}
