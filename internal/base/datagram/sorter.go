package datagram

import (
	"bytes"
	"net"
	"sync"
	"sync/atomic"
)

// A flow's datagrams that wait to be read are bounded in number and in bytes. Any more are dropped.
const maxWaiting, maxWaitingBytes = 256, 256 << 10

// A Sorter makes a Conn for each flow on a socket that many share.
type Sorter[Key comparable] struct {
	// Serve runs in a goroutine of its own for each new flow, and must close the Conn.
	Serve func(Key, Conn)
	// Reply sends what is written to a flow's Conn.
	Reply func(Key, []byte) error

	mu      sync.Mutex
	flows   map[Key]*sorted
	serving sync.WaitGroup
}

// Deliver copies a datagram to its flow. It does not block.
func (s *Sorter[Key]) Deliver(key Key, datagram []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.flows[key]
	if c == nil {
		c = s.open(key)
	}
	if len(c.waiting) < maxWaiting && c.bytes.Load()+int64(len(datagram)) <= maxWaitingBytes {
		c.bytes.Add(int64(len(datagram)))
		c.waiting <- bytes.Clone(datagram)
	}
}

// open needs s locked.
func (s *Sorter[Key]) open(key Key) *sorted {
	c := &sorted{waiting: make(chan []byte, maxWaiting), reply: func(b []byte) error { return s.Reply(key, b) }}
	c.close = sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.flows, key)
		close(c.waiting)
	})
	if s.flows == nil {
		s.flows = map[Key]*sorted{}
	}
	s.flows[key] = c
	s.serving.Go(func() { s.Serve(key, c) })
	return c
}

// Wait returns once every call of Serve has.
func (s *Sorter[Key]) Wait() { s.serving.Wait() }

type sorted struct {
	waiting chan []byte // sent to and closed under the Sorter's lock
	next    *[]byte     // what Wait took from waiting; the reader's alone
	bytes   atomic.Int64
	reply   func([]byte) error
	close   func()
}

func (c *sorted) Wait() error {
	if c.next == nil {
		datagram, open := <-c.waiting
		if !open {
			return net.ErrClosed
		}
		c.next = &datagram
	}
	return nil
}

func (c *sorted) Read(b []byte) (int, error) {
	if err := c.Wait(); err != nil {
		return 0, err
	}
	datagram := *c.next
	c.next = nil
	c.bytes.Add(-int64(len(datagram)))
	return copy(b, datagram), nil
}

func (c *sorted) Write(b []byte) (int, error) {
	if err := c.reply(b); err != nil {
		return 0, err
	}
	return len(b), nil
}

func (c *sorted) Close() error {
	c.close()
	return nil
}
