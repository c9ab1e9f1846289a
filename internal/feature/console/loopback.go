package console

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/netutil"

	"tunneld/internal/api"
	"tunneld/internal/base/task"
	"tunneld/internal/base/web"
	"tunneld/policy"
)

const (
	linkLife    = 10 * time.Minute
	sessionLife = 12 * time.Hour
	maxPasses   = 32
	maxConns    = 128
	cookieName  = "tunneld-console"
)

// loopback is the console's door on this machine. Any local user can knock, so each browser needs a pass.
type loopback struct {
	mu     sync.Mutex
	server *http.Server // nil while there is no pass
	port   uint16
	passes []*pass // the oldest first
}

// A pass is a link until it is used, and then a cookie.
//
// Browsers send a host's cookies to every port of it, and so to other users' servers. The
// pages are therefore in a folder with a secret name, to which the cookie is confined.
type pass struct {
	user, folder string
	key, cookie  string // one of them is empty
	expires      time.Time
}

// Open listens on loopback, if it does not yet, and returns a link that lets user in once.
func (c *Console) Open(user string, port uint16) (api.ConsoleLink, error) {
	l := &c.loopback
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.server == nil {
		if err := c.listenLocked(port); err != nil {
			return api.ConsoleLink{}, err
		}
	} else if port != 0 && port != l.port {
		return api.ConsoleLink{}, fmt.Errorf("the console is open on port %d; run `sudo tunneld console stop` first", l.port)
	}
	p := &pass{user: user, folder: strings.ToLower(rand.Text()), key: rand.Text(), expires: time.Now().Add(linkLife)}
	l.passes = append(l.passes[max(len(l.passes)+1-maxPasses, 0):], p)
	return api.ConsoleLink{Link: fmt.Sprintf("http://127.0.0.1:%d/%s/?key=%s", l.port, p.folder, p.key), Port: l.port, Expires: p.expires}, nil
}

// listenLocked prefers the usual port, since a browser keeps drafts by port.
func (c *Console) listenLocked(port uint16) error {
	listen := func(port uint16) (net.Listener, error) { return net.Listen("tcp", fmt.Sprint("127.0.0.1:", port)) }
	var listener net.Listener
	var err error
	if port != 0 {
		listener, err = listen(port)
	} else if listener, err = listen(policy.ConsolePort); err != nil {
		listener, err = listen(0)
	}
	if err != nil {
		return fmt.Errorf("cannot open the console (%w); choose another port with --port", err)
	}
	l := &c.loopback
	server := web.NewServer(web.Guard(isLoopback, http.HandlerFunc(c.admitLocal)), c.cfg.Log)
	l.server, l.port = server, listener.Addr().(*net.TCPAddr).AddrPort().Port()
	c.tasks.Go(func(context.Context) { _ = server.Serve(netutil.LimitListener(listener, maxConns)) }) // until it is closed
	c.tasks.Go(func(ctx context.Context) {
		for task.Sleep(ctx, time.Minute) && l.expire(server) {
		}
	})
	return nil
}

// isLoopback takes any port, since SSH may forward another.
func isLoopback(host string) bool {
	name := (&url.URL{Host: host}).Hostname()
	addr, err := netip.ParseAddr(name)
	return name == "localhost" || err == nil && addr.IsLoopback()
}

// expire closes server once no pass is left, and reports whether it is still open.
func (l *loopback) expire(server *http.Server) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.passes = slices.DeleteFunc(l.passes, (*pass).expired); len(l.passes) == 0 {
		l.shutLocked()
	}
	return l.server == server
}

func (p *pass) expired() bool { return !time.Now().Before(p.expires) }

// Shut stops listening on loopback and voids every pass. It reports whether it was listening.
func (c *Console) Shut() bool {
	c.loopback.mu.Lock()
	defer c.loopback.mu.Unlock()
	return c.loopback.shutLocked()
}

func (l *loopback) shutLocked() bool {
	if l.server == nil {
		return false
	}
	l.server.Close()
	l.server, l.passes = nil, nil
	return true
}

func (c *Console) admitLocal(w http.ResponseWriter, r *http.Request) {
	folder, _, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	var cookie string
	if sent, err := r.Cookie(cookieName); err == nil {
		cookie = sent.Value
	}
	key := r.URL.Query().Get("key")
	switch p, ok := c.loopback.present(folder, key, cookie); {
	case !ok:
		refuse(w, r, "This link has been used or has run out, or the daemon has restarted. Run `"+c.cfg.Program+" console` for a new one.")
	case key != "":
		http.SetCookie(w, &http.Cookie{ //nolint:gosec // Loopback has no TLS.
			Name: cookieName, Value: p.cookie, Path: "/" + folder + "/", Expires: p.expires, HttpOnly: true, SameSite: http.SameSiteLaxMode,
		})
		http.Redirect(w, r, "/"+p.folder+"/", http.StatusSeeOther)
	default:
		http.StripPrefix("/"+folder, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			c.serve(w, r, visitor{name: p.user, local: true})
		})).ServeHTTP(w, r)
	}
}

// present returns the pass that a browser holds, and spends its link.
func (l *loopback) present(folder, key, cookie string) (pass, bool) {
	matches := func(secret, given string) bool {
		return secret != "" && subtle.ConstantTimeCompare([]byte(secret), []byte(given)) == 1
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, p := range l.passes {
		switch {
		case !matches(p.folder, folder) || p.expired():
		case matches(p.key, key):
			p.key, p.cookie, p.expires = "", rand.Text(), time.Now().Add(sessionLife)
			return *p, true
		case matches(p.cookie, cookie):
			return *p, true
		}
	}
	return pass{}, false
}

// refuse says why someone may not come in, and serves only what that page needs.
func refuse(w http.ResponseWriter, r *http.Request, why string) {
	if dir, file := path.Split(r.URL.Path); file == "style.css" || file == "icon.svg" {
		http.StripPrefix(dir, web.Look).ServeHTTP(w, r)
		return
	}
	web.Render(w, http.StatusForbidden, templates()["refused"].Lookup("refused.html"), why)
}
