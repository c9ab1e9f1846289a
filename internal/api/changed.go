package api

import (
	"context"
	"net/http"
	"strconv"
)

// changedHeader is in the response of each call that can change something, as true or false.
const changedHeader = "Tunneld-Changed"

type onChangeKey struct{}

// OnChange returns a context whose calls tell f whether they changed anything. Calls that only read tell it nothing.
func OnChange(ctx context.Context, f func(changed bool)) context.Context {
	return context.WithValue(ctx, onChangeKey{}, f)
}

// NoteChange tells whoever asked by [OnChange]. In a handler, that is the caller.
func NoteChange(ctx context.Context, changed bool) {
	if f, ok := ctx.Value(onChangeKey{}).(func(bool)); ok {
		f(changed)
	}
}

func sendChanges(ctx context.Context, header http.Header) context.Context {
	return OnChange(ctx, func(changed bool) { header.Set(changedHeader, strconv.FormatBool(changed)) })
}

func receiveChange(ctx context.Context, header http.Header) {
	if changed, err := strconv.ParseBool(header.Get(changedHeader)); err == nil {
		NoteChange(ctx, changed)
	}
}
