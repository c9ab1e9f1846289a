package api

import (
	"context"
	"net"
	"net/http"
	"os"
	"sync"
)

// Limits on the open connections of users who are not owners. Owners have none,
// so nobody can lock them out.
const (
	maxConnsPerUser = 32
	maxConns        = 256
)

// callers knows who is at the other end of each connection.
type callers struct {
	self   int
	userOf func(net.Conn) (uid int, err error)

	mu      sync.Mutex
	users   map[net.Conn]int // leaves owners out
	perUser map[int]int
}

type ownerKey struct{}

func newCallers() *callers {
	return &callers{self: os.Geteuid(), userOf: peerUser, users: map[net.Conn]int{}, perUser: map[int]int{}}
}

// attach makes server vet its connections, and derive their contexts from ctx.
func (c *callers) attach(ctx context.Context, server *http.Server) {
	server.BaseContext = func(net.Listener) context.Context { return ctx }
	server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		uid, err := c.userOf(conn)
		owner := err == nil && (uid == 0 || uid == c.self)
		if err != nil || !owner && !c.admit(conn, uid) {
			conn.Close()
		}
		return context.WithValue(ctx, ownerKey{}, owner)
	}
	server.ConnState = func(conn net.Conn, state http.ConnState) {
		if state == http.StateClosed || state == http.StateHijacked {
			c.release(conn)
		}
	}
}

func calledByOwner(ctx context.Context) bool {
	owner, _ := ctx.Value(ownerKey{}).(bool)
	return owner
}

func (c *callers) admit(conn net.Conn, uid int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.users) >= maxConns || c.perUser[uid] >= maxConnsPerUser {
		return false
	}
	c.users[conn] = uid
	c.perUser[uid]++
	return true
}

func (c *callers) release(conn net.Conn) {
	c.mu.Lock()
	defer c.mu.Unlock()
	uid, ok := c.users[conn]
	if !ok {
		return
	}
	delete(c.users, conn)
	if c.perUser[uid]--; c.perUser[uid] == 0 {
		delete(c.perUser, uid)
	}
}
