package api

import (
	"context"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/user"
	"strconv"
	"sync"
	"sync/atomic"
)

// Limits on the open connections of users who are not owners. Owners have none,
// so nobody can lock them out.
const (
	maxConnsPerUser = 32
	maxConns        = 256
)

// callers knows who is at the other end of each connection.
type callers struct {
	self     int
	userOf   func(net.Conn) (uid int, err error)
	operator atomic.Pointer[int]

	mu      sync.Mutex
	users   map[net.Conn]int // leaves owners out
	perUser map[int]int
}

// A caller is the user at the other end of a connection.
type caller struct {
	uid   int
	owner bool
	conn  net.Conn
	named string // the person for whom it calls, if any
}

type callerKey struct{}

func newCallers() *callers {
	return &callers{self: os.Geteuid(), userOf: peerUser, users: map[net.Conn]int{}, perUser: map[int]int{}}
}

// attach makes server vet its connections, and derive their contexts from ctx.
func (c *callers) attach(ctx context.Context, server *http.Server) {
	server.BaseContext = func(net.Listener) context.Context { return ctx }
	server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		uid, err := c.userOf(conn)
		owner := err == nil && (uid == 0 || uid == c.self)
		if err != nil || !owner && !c.isOperator(uid) && !c.admit(conn, uid) {
			conn.Close()
			return ctx
		}
		return context.WithValue(ctx, callerKey{}, caller{uid: uid, owner: owner, conn: conn})
	}
	server.ConnState = func(conn net.Conn, state http.ConnState) {
		if state == http.StateClosed || state == http.StateHijacked {
			c.release(conn)
		}
	}
}

// forHeader carries [Client.For].
const forHeader = "Tunneld-For"

// standingIn returns a call's context, with the person whom an owner names in its place.
func standingIn(call *http.Request) context.Context {
	who, known := call.Context().Value(callerKey{}).(caller)
	if !known || !who.owner {
		return call.Context()
	}
	who.named, _ = url.QueryUnescape(call.Header.Get(forHeader))
	return context.WithValue(call.Context(), callerKey{}, who)
}

// CalledByOwner reports whether a handler's caller is root or the daemon's own
// user, which the operator is not.
func CalledByOwner(ctx context.Context) bool {
	who, _ := ctx.Value(callerKey{}).(caller)
	return who.owner
}

// CallingUser names the user behind a handler's call: "alice", or "alice as root" after sudo.
// It is empty outside a handler, and on a system without user numbers.
func CallingUser(ctx context.Context) string {
	who, known := ctx.Value(callerKey{}).(caller)
	if !known || who.uid < 0 || who.named != "" {
		return who.named
	}
	if login, ok := loginUser(who.conn); ok && login != who.uid {
		return userName(login) + " as " + userName(who.uid)
	}
	return userName(who.uid)
}

func userName(uid int) string {
	if u, err := user.LookupId(strconv.Itoa(uid)); err == nil {
		return u.Username
	}
	return "uid " + strconv.Itoa(uid)
}

// mayChange reports whether the caller is an owner or, as of now, the operator.
func (c *callers) mayChange(ctx context.Context) bool {
	who, known := ctx.Value(callerKey{}).(caller)
	return known && (who.owner || c.isOperator(who.uid))
}

func (c *callers) isOperator(uid int) bool {
	operator := c.operator.Load()
	return operator != nil && *operator == uid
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
