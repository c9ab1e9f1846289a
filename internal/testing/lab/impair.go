//go:build linux

package lab

import (
	"fmt"
	"strconv"
)

// An Impairment is what is wrong with the way into a site. The zero value is nothing.
type Impairment struct {
	Loss  float64 // the share of packets dropped at random
	Mbits int     // the rate of a bottleneck, if there is one
	Queue int     // the bytes that may wait at it
}

// Impair spoils the way from one public host to another, in place of any earlier
// Impairment.
func (l *Lab) Impair(from, to *Host, with Impairment) {
	l.t.Helper()
	// A veth carries a batch as one packet, which would be dropped as one.
	from.IP("link set %s gso_max_segs 1", uplink)
	const odds = 1_000_000
	l.Core.Nft(`table inet loss; delete table inet loss
		table inet loss { chain loss { type filter hook forward priority 0; oifname %q numgen random mod %d < %d drop; }; }`,
		to.site.port(), odds, int(with.Loss*odds))
	l.Core.Command("tc", "qdisc", "del", "dev", to.site.port(), "root").Try() // there may be none
	if with.Mbits > 0 {
		l.Core.Run("tc", "qdisc", "add", "dev", to.site.port(), "root", "tbf",
			"rate", fmt.Sprintf("%dmbit", with.Mbits), "burst", "8k", "limit", strconv.Itoa(with.Queue))
	}
}

// Wire makes the way into a public host carry single datagrams, as a real link
// does, and has the host's card join them again. A bare veth passes a batch whole.
func (l *Lab) Wire(h *Host) {
	l.t.Helper()
	l.Core.Run("ethtool", "--offload", h.site.port(), "tx-udp-segmentation", "off", "tso", "off")
	h.Run("ethtool", "--offload", uplink, "gro", "on")
}
