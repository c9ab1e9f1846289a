package api

import (
	"context"
	"net/http"
	"time"

	"tunneld/internal/base/settings"
)

// The routes of `tunneld set`. Both answer with every setting, and a change
// names only those that it changes.
var (
	GetSettings    = Route[None, settings.Values]{http.MethodGet, "/v1/settings", Anyone, 10 * time.Second}
	ChangeSettings = Route[settings.Values, settings.Values]{http.MethodPost, "/v1/settings", Owner, 30 * time.Second}
)

// SetOperator lets one more user call the routes for owners, from their next
// call on. [settings.Nobody] lets none.
func (l *Listener) SetOperator(uid int) { l.callers.operator.Store(&uid) }

// MayChange reports whether a handler's caller may still call the routes for owners.
func (l *Listener) MayChange(ctx context.Context) bool { return l.callers.mayChange(ctx) }
