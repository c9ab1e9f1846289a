package api

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"tunneld/internal/base/splice"
)

const (
	streamProtocol = "tunneld-stream"
	resultHeader   = "Tunneld-Result"

	// Limits on the open streams of users who are not owners.
	maxStreamsPerUser = 192
	maxStreams        = 1024
)

// A StreamRoute is a POST, open to anyone, that turns into a [Stream].
type StreamRoute[Req, Resp any] struct{ path string }

// A Caller is the local user behind a call.
type Caller struct {
	UID   int
	Owner bool
}

// CallerOf returns who made the call whose handler was given ctx.
func CallerOf(ctx context.Context) Caller {
	who, _ := ctx.Value(callerKey{}).(caller)
	return Caller{who.uid, who.owner}
}

// Open makes the call. The context bounds only the opening.
func (r StreamRoute[Req, Resp]) Open(ctx context.Context, c Client, req Req) (_ *Stream, resp Resp, err error) {
	if err := checkLength(c.Socket); err != nil {
		return nil, resp, err
	}
	conn, err := dial(ctx, c.Socket)
	if err != nil {
		return nil, resp, c.explain(err)
	}
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	reader := bufio.NewReader(conn)
	resp, err = r.upgrade(c, conn, reader, req)
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		conn.Close()
		return nil, resp, err
	}
	return newStream(conn, reader, Errorf(CodeFailed, "the connection was cut short, by the other end or by the daemon")), resp, nil
}

func (r StreamRoute[Req, Resp]) upgrade(c Client, conn net.Conn, reader *bufio.Reader, req Req) (resp Resp, err error) {
	body, err := json.Marshal(req)
	if err != nil {
		return resp, err
	}
	call, err := http.NewRequest(http.MethodPost, "http://tunneld"+r.path, bytes.NewReader(body)) //nolint:noctx // Open watches conn
	if err != nil {
		return resp, err
	}
	call.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {streamProtocol}}
	if err := call.Write(conn); err != nil {
		return resp, c.explain(err)
	}
	answer, err := http.ReadResponse(reader, call)
	if err != nil {
		return resp, c.explain(err)
	}
	defer answer.Body.Close()
	if answer.StatusCode == http.StatusSwitchingProtocols {
		return resp, json.Unmarshal([]byte(answer.Header.Get(resultHeader)), &resp)
	}
	body, _ = io.ReadAll(answer.Body) // refusal copes with a part
	return resp, c.refusal(answer, body)
}

// Handle makes open answer the route, and joins the caller to the connection
// that it returns. Its context has no time limit, and also ends with the stream.
func (r StreamRoute[Req, Resp]) Handle(l *Listener, open func(context.Context, Req) (splice.Conn, Resp, error)) {
	l.routes.HandleFunc(http.MethodPost+" "+r.path, func(w http.ResponseWriter, call *http.Request) {
		var req Req
		err := decode(http.MaxBytesReader(w, call.Body, MaxRequest), &req)
		if err == nil && call.Header.Get("Upgrade") != streamProtocol {
			err = Errorf(CodeInvalid, "this route needs the header Upgrade: %s", streamProtocol)
		}
		if err == nil {
			err = l.streams.take(CallerOf(call.Context()))
		}
		if err != nil {
			refuse(w, err)
			return
		}
		defer l.streams.give(CallerOf(call.Context()))

		control := http.NewResponseController(w)
		far, resp, err := open(call.Context(), req)
		_ = control.SetWriteDeadline(time.Now().Add(ioTimeout)) // a write reports a dead connection
		if err != nil {
			refuse(w, interrupted(call.Context(), err))
			return
		}
		conn, buffered, err := control.Hijack()
		if err != nil {
			splice.Abort(far, err)
			return
		}
		result, _ := json.Marshal(resp) // of plain fields
		fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\n%s: %s\r\n\r\n", streamProtocol, resultHeader, result)
		early, _ := buffered.Peek(buffered.Reader.Buffered())
		near := newStream(conn, bufio.NewReader(io.MultiReader(bytes.NewReader(early), conn)), Errorf(CodeFailed, "its command was interrupted"))
		defer context.AfterFunc(call.Context(), func() { near.Close() })()
		_ = splice.Join(near, far) // tells both ends
	})
}

// A streamQuota counts the streams of users who are not owners.
type streamQuota struct {
	mu      sync.Mutex
	total   int
	perUser map[int]int
}

func (q *streamQuota) take(c Caller) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case c.Owner:
		return nil
	case q.perUser[c.UID] >= maxStreamsPerUser || q.total >= maxStreams:
		return Errorf(CodeFailed, "too many open streams: a user may have %d, and all users %d; close some", maxStreamsPerUser, maxStreams)
	case q.perUser == nil:
		q.perUser = map[int]int{}
	}
	q.total++
	q.perUser[c.UID]++
	return nil
}

func (q *streamQuota) give(c Caller) {
	if c.Owner {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.total--
	if q.perUser[c.UID]--; q.perUser[c.UID] == 0 {
		delete(q.perUser, c.UID)
	}
}
