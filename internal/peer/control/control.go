// Package control holds one conversation of control messages on each link
// between members. What is said there is up to each [Topic].
package control

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"tunneld/identity"
	"tunneld/internal/base/task"
	"tunneld/internal/session/ledger"
	"tunneld/internal/wire/pb"
	"tunneld/mux"
)

const (
	dialTimeout = 10 * time.Second
	// GoodbyeTimeout is all that peers who do not answer can add to Close.
	GoodbyeTimeout = 300 * time.Millisecond
)

// A Dialer is a Control, for a part that starts conversations.
type Dialer interface {
	// Open starts a conversation with a member in the background.
	Open(peer identity.ID)
	// Connect returns the conversation with peer, opening a link if need be.
	Connect(ctx context.Context, peer identity.ID) (*Conversation, error)
	// With returns the conversation with peer, or nil if there is none.
	With(peer identity.ID) *Conversation
}

// Config is what a Control needs.
type Config struct {
	Roster ledger.View
	Mux    *mux.Mux
	// Drop lets go of a peer that has said goodbye, and Failed is told why a
	// conversation did not start.
	Drop   func(peer identity.ID)
	Failed func(peer identity.ID, err error)
	Tasks  *task.Group
	Log    *slog.Logger
}

// A Control is a node's end of all its conversations.
type Control struct {
	Config
	topics  []Topic
	started chan struct{} // closed once manager is set
	manager mux.ConnectionManager
	talking *task.Group // outlives Tasks, to say goodbye

	mu            sync.Mutex
	conversations map[identity.ID]*Conversation
	dialling      map[identity.ID]bool
}

// New returns a Control whose conversations wait for Start.
func New(cfg Config) *Control {
	return &Control{
		Config:        cfg,
		started:       make(chan struct{}),
		talking:       task.NewGroup(context.Background()),
		conversations: make(map[identity.ID]*Conversation),
		dialling:      make(map[identity.ID]bool),
	}
}

// Handle adds a topic. It must come before Start.
func (c *Control) Handle(topic Topic) { c.topics = append(c.topics, topic) }

// Start begins to accept and open conversations.
func (c *Control) Start() {
	c.Handle(c.goodbye)
	c.manager = mux.NewConnectionManager(c.Mux, func(peer identity.ID, conn mux.Connection) { c.adopt(peer, conn) })
	close(c.started)
}

// Open implements Dialer.
func (c *Control) Open(peer identity.ID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	conv := c.conversations[peer]
	if conv != nil && conv.Conn.RemoteAddr() != "" || c.dialling[peer] || !c.Roster.Current().Has(peer) {
		return
	}
	c.dialling[peer] = true
	c.Tasks.Go(func(ctx context.Context) {
		if _, err := c.Connect(ctx, peer); err != nil {
			c.Log.Debug("no control connection", "peer", peer.Short(), "err", err)
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.dialling, peer)
	})
}

// Connect implements Dialer.
func (c *Control) Connect(ctx context.Context, peer identity.ID) (*Conversation, error) {
	if !task.Wait(ctx, c.started) {
		return nil, ctx.Err()
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := c.manager.Connect(ctx, peer)
	if err != nil {
		c.Failed(peer, err)
		return nil, err
	}
	return c.adopt(peer, conn), nil
}

// With implements Dialer.
func (c *Control) With(peer identity.ID) *Conversation {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.conversations[peer]
}

func (c *Control) adopt(peer identity.ID, conn mux.Connection) *Conversation {
	c.mu.Lock()
	defer c.mu.Unlock()
	if conv := c.conversations[peer]; conv != nil && conv.Conn == conn {
		return conv
	}
	conv := &Conversation{Peer: peer, Conn: conn, Tasks: task.NewGroup(c.talking.Context())}
	c.conversations[peer] = conv
	c.talking.Go(func(context.Context) {
		conv.listen(c.topics, c.Log)
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.conversations[peer] == conv {
			delete(c.conversations, peer)
		}
	})
	return conv
}

// goodbye lets go of a peer that says so, rather than wait for time-outs.
func (c *Control) goodbye(conv *Conversation) func(*pb.Control) {
	return func(m *pb.Control) {
		if m.GetGoodbye() != nil {
			c.Drop(conv.Peer)
		}
	}
}

// Close says goodbye to every linked peer. A peer that hears it closes the
// link; the links of the others are dropped after GoodbyeTimeout.
func (c *Control) Close() (err error) {
	var goodbyes sync.WaitGroup
	c.mu.Lock()
	for _, conv := range c.conversations {
		goodbyes.Go(func() {
			timeout := time.AfterFunc(GoodbyeTimeout, func() { c.Mux.Drop(conv.Peer) })
			defer timeout.Stop()
			if conv.Send(&pb.Control{Body: &pb.Control_Goodbye{Goodbye: &pb.Goodbye{}}}) == nil {
				conv.Conn.Close()
			}
		})
	}
	c.mu.Unlock()
	goodbyes.Wait()
	for _, peer := range c.Mux.Linked() {
		c.Mux.Drop(peer)
	}
	if c.manager != nil {
		err = c.manager.Close()
	}
	c.talking.Stop()
	return err
}
