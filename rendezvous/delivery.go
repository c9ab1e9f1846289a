package rendezvous

import (
	"time"

	"github.com/quic-go/quic-go"

	"tunneld/internal/wire/pb"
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

// await reports whether there is more to tell. Meanwhile it follows up what was told
// with empty replies, which nodes ignore.
func (c *deliveryCheck) await(x exchange, wake <-chan struct{}) (more bool, err error) {
	for err == nil {
		select {
		case _, current := <-wake:
			return current, nil
		case <-x.Context().Done():
			return false, nil
		case <-c.due:
			if !c.settled() {
				c.begin()
				err = writeMessage(x, new(pb.RendezvousReply))
			}
		}
	}
	return false, err
}
