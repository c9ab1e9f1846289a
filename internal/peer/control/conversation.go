package control

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"tunneld/identity"
	"tunneld/internal/base/task"
	"tunneld/internal/wire/pb"
	"tunneld/mux"
)

const (
	// MaxPosted is how many posted messages may wait for a peer that is not reading.
	MaxPosted = 256
	// maxControl bounds, in bytes, every message but news of the roster. A list of
	// empty items takes many times its size once it is decoded.
	maxControl = 256 << 10
)

// A Topic is one subject of control messages. It is called as a conversation
// starts, and returns a function that is shown each message of it in turn and
// ignores those of other topics.
type Topic func(*Conversation) (hear func(*pb.Control))

// A Conversation is the Connection with one linked member.
type Conversation struct {
	Peer  identity.ID
	Conn  mux.Connection
	Tasks *task.Group // end with the conversation

	posted atomic.Int32
}

// Send blocks while the peer is not reading, and fails once the conversation
// has ended.
func (c *Conversation) Send(m *pb.Control) error {
	b, err := proto.Marshal(m)
	if err != nil {
		return err
	}
	return c.Conn.Send(b)
}

// Post is Send for a caller that cannot wait, and can bear the message's loss.
func (c *Conversation) Post(m *pb.Control) {
	if c.posted.Add(1) > MaxPosted {
		c.posted.Add(-1)
		return
	}
	c.Tasks.Go(func(context.Context) {
		defer c.posted.Add(-1)
		_ = c.Send(m)
	})
}

// listen shows the topics each message, until the conversation ends.
func (c *Conversation) listen(topics []Topic, log *slog.Logger) {
	defer c.Tasks.Stop()
	defer c.Conn.Close()
	hearers := make([]func(*pb.Control), len(topics))
	for i, start := range topics {
		hearers[i] = start(c)
	}
	for {
		b, err := c.Conn.Next()
		if err != nil {
			return
		}
		m, err := parse(b)
		if err != nil {
			log.Debug("ignored a bad control message", "peer", c.Peer.Short(), "err", err)
			continue
		}
		for _, hear := range hearers {
			hear(m)
		}
	}
}

func parse(b []byte) (*pb.Control, error) {
	const rosterField = 1
	if field, _, size := protowire.ConsumeField(b); len(b) > maxControl && (field != rosterField || size != len(b)) {
		return nil, fmt.Errorf("it has more than %d bytes", maxControl)
	}
	m := new(pb.Control)
	return m, proto.Unmarshal(b, m)
}
