package api

import (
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
