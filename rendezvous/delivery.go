package rendezvous

import (
	"time"

	"github.com/quic-go/quic-go"
)

// deliveryGap is how long a feed waits for a sign that its node has the news.
const deliveryGap = 2 * time.Second

// A deliveryCheck follows up what a feed has sent. Under loss QUIC repeats itself ever more
// slowly, and an idle node does not know that it has missed anything. But new data
// leaves at once, and its acknowledgement ends the back-off.
type deliveryCheck struct {
	conn   *quic.Conn
	before quic.ConnectionStats
	due    <-chan time.Time
}

// begin comes before each send.
func (c *deliveryCheck) begin() { c.before, c.due = c.conn.ConnectionStats(), time.After(deliveryGap) }

// settled reports whether nothing has left since begin, or the node has
// answered and nothing was lost.
func (c *deliveryCheck) settled() bool {
	now := c.conn.ConnectionStats()
	return now.PacketsSent == c.before.PacketsSent ||
		now.PacketsReceived > c.before.PacketsReceived && now.PacketsLost == c.before.PacketsLost
}
