package portal

import (
	"crypto/rand"
	"net/http"
	"sync"
	"time"
)

// A jar keeps values for browsers, each under a secret that is in a cookie. When it is full,
// the oldest gives way.
type jar[T any] struct {
	name string
	life time.Duration
	room int

	mu    sync.Mutex
	held  map[string]held[T]
	order []string // of secrets, the oldest first
}

type held[T any] struct {
	value   T
	expires time.Time
}

// The prefix keeps other hosts of the domain from setting a cookie for this one.
func newJar[T any](name string, life time.Duration, room int) *jar[T] {
	return &jar[T]{name: "__Host-tunneld-" + name, life: life, room: room, held: make(map[string]held[T])}
}

// put lets the cookie go with a link from another site, as the provider's redirect is.
func (j *jar[T]) put(w http.ResponseWriter, value T) {
	secret := rand.Text()
	j.mu.Lock()
	defer j.mu.Unlock()
	for len(j.order) >= j.room || len(j.order) > 0 && time.Now().After(j.held[j.order[0]].expires) {
		delete(j.held, j.order[0])
		j.order = j.order[1:]
	}
	j.held[secret], j.order = held[T]{value, time.Now().Add(j.life)}, append(j.order, secret)
	http.SetCookie(w, &http.Cookie{
		Name: j.name, Value: secret, Path: "/", MaxAge: int(j.life / time.Second), Secure: true, HttpOnly: true, SameSite: http.SameSiteLaxMode,
	})
}

func (j *jar[T]) get(r *http.Request) (T, bool) { return j.find(r, false) }

// take is get, for the last time.
func (j *jar[T]) take(r *http.Request) (T, bool) { return j.find(r, true) }

func (j *jar[T]) find(r *http.Request, spend bool) (value T, ok bool) {
	cookie, err := r.Cookie(j.name)
	if err != nil {
		return value, false
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	h := j.held[cookie.Value]
	if spend {
		delete(j.held, cookie.Value)
	}
	if time.Now().After(h.expires) {
		return value, false
	}
	return h.value, true
}
