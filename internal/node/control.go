package node

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"tunneld/identity"
	"tunneld/internal/pb"
	"tunneld/internal/roster"
	"tunneld/mux"
)

const (
	dialTimeout = 10 * time.Second
	// goodbyeTimeout is all that peers who do not answer can add to Close.
	goodbyeTimeout = 300 * time.Millisecond
	// maxPosted is how many posted messages may wait for a peer that is not reading.
	maxPosted = 256
	// maxControl bounds, in bytes, every message but news of the roster. A list of
	// empty items takes many times its size once it is decoded.
	maxControl = 256 << 10
)

// A topic is one subject of control messages. It is called as a conversation
// starts, and returns a function that is shown each message of it in turn and
// ignores those of other topics.
type topic func(*conversation) (hear func(*pb.Control))

// A conversation is the Connection with one linked member.
type conversation struct {
	peer   identity.ID
	conn   mux.Connection
	tasks  *tasks // end with the conversation
	posted atomic.Int32
}

// send blocks while the peer is not reading, and fails once the conversation
// has ended.
func (c *conversation) send(m *pb.Control) error {
	b, err := proto.Marshal(m)
	if err != nil {
		return err
	}
	return c.conn.Send(b)
}

// post is send for a caller that cannot wait, and can bear the message's loss.
func (c *conversation) post(m *pb.Control) {
	if c.posted.Add(1) > maxPosted {
		c.posted.Add(-1)
		return
	}
	c.tasks.start(func(context.Context) {
		defer c.posted.Add(-1)
		_ = c.send(m)
	})
}

// control holds one conversation on each link.
type control struct {
	*core
	transport *transport
	started   time.Time
	topics    []topic
	manager   mux.ConnectionManager
	talking   *tasks // outlive core.tasks, to say goodbye

	mu            sync.Mutex
	conversations map[identity.ID]*conversation
	dialling      map[identity.ID]bool
}

func newControl(c *core, t *transport) *control {
	return &control{
		core:          c,
		transport:     t,
		talking:       newTasks(context.Background()),
		conversations: make(map[identity.ID]*conversation),
		dialling:      make(map[identity.ID]bool),
	}
}

func (c *control) start(topics ...topic) {
	c.started, c.topics = time.Now(), topics
	c.manager = mux.NewConnectionManager(c.transport.mux, func(peer identity.ID, conn mux.Connection) { c.adopt(peer, conn) })
	// Every link starts with a stream, whose receiver adds the conversation.
	c.transport.gate.opened.Store(new(c.open))
}

// follow calls back the members who tried us while our roster was behind.
func (c *control) follow(_, r *roster.Roster) {
	for _, peer := range c.transport.gate.settle(r) {
		c.open(peer)
	}
}

// open starts a conversation with a member in the background.
func (c *control) open(peer identity.ID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	conv := c.conversations[peer]
	if conv != nil && conv.conn.RemoteAddr() != "" || c.dialling[peer] || !isMember(c.ledger.current(), peer) {
		return
	}
	c.dialling[peer] = true
	c.tasks.start(func(ctx context.Context) {
		if _, err := c.connect(ctx, peer); err != nil {
			c.Log.Debug("no control connection", "peer", peer.Short(), "err", err)
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.dialling, peer)
	})
}

// connect returns the conversation with peer, opening a link if need be.
func (c *control) connect(ctx context.Context, peer identity.ID) (*conversation, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := c.manager.Connect(ctx, peer)
	if err != nil {
		if peer == c.host {
			c.heed(err)
		}
		return nil, err
	}
	return c.adopt(peer, conn), nil
}

// with returns the conversation with peer, or nil if there is none.
func (c *control) with(peer identity.ID) *conversation {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.conversations[peer]
}

func (c *control) adopt(peer identity.ID, conn mux.Connection) *conversation {
	c.mu.Lock()
	defer c.mu.Unlock()
	if conv := c.conversations[peer]; conv != nil && conv.conn == conn {
		return conv
	}
	conv := &conversation{peer: peer, conn: conn, tasks: newTasks(c.talking.ctx)}
	c.conversations[peer] = conv
	c.talking.start(func(context.Context) { c.listen(conv) })
	return conv
}

func (c *control) listen(conv *conversation) {
	defer c.end(conv)
	c.transport.book.note(conv.peer)
	hearers := make([]func(*pb.Control), len(c.topics))
	for i, start := range c.topics {
		hearers[i] = start(conv)
	}
	for {
		b, err := conv.conn.Next()
		if err != nil {
			return
		}
		m, err := parseControl(b)
		if err != nil {
			c.Log.Debug("ignored a bad control message", "peer", conv.peer.Short(), "err", err)
			continue
		}
		for _, hear := range hearers {
			hear(m)
		}
	}
}

func parseControl(b []byte) (*pb.Control, error) {
	const rosterField = 1
	if field, _, size := protowire.ConsumeField(b); len(b) > maxControl && (field != rosterField || size != len(b)) {
		return nil, fmt.Errorf("it has more than %d bytes", maxControl)
	}
	m := new(pb.Control)
	return m, proto.Unmarshal(b, m)
}

func (c *control) end(conv *conversation) {
	conv.conn.Close()
	conv.tasks.stop()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.conversations[conv.peer] == conv {
		delete(c.conversations, conv.peer)
	}
}

// close says goodbye to every linked peer. A peer that hears it closes the
// link; the links of the others are dropped after goodbyeTimeout.
func (c *control) close() error {
	c.transport.gate.open.Store(false)
	var goodbyes sync.WaitGroup
	c.mu.Lock()
	for _, conv := range c.conversations {
		goodbyes.Go(func() {
			timeout := time.AfterFunc(goodbyeTimeout, func() { c.transport.mux.Drop(conv.peer) })
			defer timeout.Stop()
			if conv.send(&pb.Control{Body: &pb.Control_Goodbye{Goodbye: &pb.Goodbye{}}}) == nil {
				conv.conn.Close()
			}
		})
	}
	c.mu.Unlock()
	goodbyes.Wait()
	for _, peer := range c.transport.mux.Linked() {
		c.transport.mux.Drop(peer)
	}
	err := c.manager.Close()
	c.talking.stop()
	return err
}

// farewell lets go of a peer that says goodbye, rather than wait for time-outs.
func farewell(t *transport) topic {
	return func(conv *conversation) func(*pb.Control) {
		return func(m *pb.Control) {
			if m.GetGoodbye() != nil {
				t.drop(conv.peer)
			}
		}
	}
}
