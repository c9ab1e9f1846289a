package api

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"net/http"
	"time"
)

// A FeedRoute is a GET, open to anyone, whose response goes on: one Item a line, and then an Error.
type FeedRoute[Item any] struct{ path string }

// Handle answers the route with what feed yields. Its context ends when the caller leaves or
// the server stops. A yield blocks while the caller is behind.
func (r FeedRoute[Item]) Handle(l *Listener, feed func(context.Context) iter.Seq2[Item, error]) {
	l.routes.HandleFunc("GET "+r.path, func(w http.ResponseWriter, call *http.Request) {
		w.Header().Set("Content-Type", "application/x-ndjson")
		response, lines := http.NewResponseController(w), json.NewEncoder(w)
		_ = response.SetWriteDeadline(time.Time{})
		for item, err := range feed(call.Context()) {
			if err != nil {
				err = interrupted(call.Context(), err)
				_ = lines.Encode(Error{CodeOf(err), err.Error()}) // without it, the end is still a failure
				return
			}
			if lines.Encode(item) != nil || response.Flush() != nil {
				return
			}
		}
	})
}

// Follow yields each item. Unless the loop is left, it ends by yielding an error.
func (r FeedRoute[Item]) Follow(ctx context.Context, c Client) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		if err := r.read(ctx, c, yield); err != nil {
			yield(*new(Item), cmp.Or(ctx.Err(), err))
		}
	}
}

func (r FeedRoute[Item]) read(ctx context.Context, c Client, yield func(Item, error) bool) error {
	resp, err := c.send(ctx, http.MethodGet, r.path, nil)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	for lines := bufio.NewReader(resp.Body); ; {
		line, err := lines.ReadBytes('\n')
		if err != nil {
			return c.explain(err)
		}
		if end := new(Error); json.Unmarshal(line, end) == nil && end.Message != "" {
			return end
		}
		var item Item
		if err := json.Unmarshal(line, &item); err != nil {
			return fmt.Errorf("the daemon's answer makes no sense: %w", err)
		}
		if !yield(item, nil) {
			return nil
		}
	}
}
