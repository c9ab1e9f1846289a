// Package console serves the web console. It keeps no rules of its own: its pages show what
// the local API answers, and each of its forms runs the command that it displays.
package console

import (
	"context"
	"embed"
	"errors"
	"html/template"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"sync"

	"tunneld/internal/api"
	"tunneld/internal/base/task"
	"tunneld/internal/base/web"
	"tunneld/policy"
)

// Config is what a Console needs.
type Config struct {
	// Socket is that of the local API.
	Socket string
	// Program is how the daemon's owner begins a command for it, such as "sudo tunneld".
	Program string
	Run     Runner
	Log     *slog.Logger
}

// A Runner runs a command line against the daemon that client calls.
type Runner func(ctx context.Context, client api.Client, args []string, stdin string) Output

// Output is what a command printed.
type Output struct {
	Stdout, Stderr string
	Failed         bool
}

// A Console listens nowhere until Open or ServeInside is called.
type Console struct {
	cfg      Config
	tasks    *task.Group
	pages    func() http.Handler // for a request whose context has a visitor
	outcomes outcomes
	history  history
	loopback loopback
	inside   inside
}

// New returns a Console, which must be closed.
func New(cfg Config) *Console {
	c := &Console{cfg: cfg, tasks: task.NewGroup(context.Background())}
	c.pages = sync.OnceValue(c.route)
	return c
}

// Close stops listening, and forgets every link.
func (c *Console) Close() {
	c.Shut()
	c.ServeInside(nil)
	c.tasks.Stop()
}

// A visitor is whoever was let in.
type visitor struct {
	name  string // for the log
	local bool   // came by loopback, and so may change this machine
}

type visitorKey struct{}

func (c *Console) serve(w http.ResponseWriter, r *http.Request, who visitor) {
	c.pages().ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), visitorKey{}, who)))
}

//go:embed console.js
var script embed.FS

// maxForm allows for a policy, each of whose line breaks a browser sends as six bytes.
const maxForm = 6*policy.MaxSize + api.MaxRequest

// route puts every page in one folder, so that links need not know where that is.
func (c *Console) route() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /style.css", web.Look)
	mux.Handle("GET /icon.svg", web.Look)
	mux.Handle("GET /console.js", http.FileServerFS(script))
	mux.HandleFunc("GET /alive", func(http.ResponseWriter, *http.Request) {})
	for pattern, page := range map[string]func(*visit) error{
		"GET /{$}": showStart, "GET /this": showThisMachine, "GET /paths": showPaths, "GET /doctor": showDoctor,
		"GET /machines": showMachines, "GET /machine": showMachine,
		"GET /people": showPeople, "GET /invites": showInvites, "GET /admins": showAdmins,
		"GET /routes": showRoutes, "GET /dns": showDNS, "GET /servers": showServers,
		"GET /policy": showPolicy, "POST /policy": editPolicy, "GET /access": showAccess,
		"GET /log": showLog, "GET /log.csv": exportLog, "GET /flows": showFlows, "GET /flows.csv": exportFlows,
		"GET /act": showAction, "POST /act": runAction, "POST /command": showCommand,
		"/": func(*visit) error { return errNoPage },
	} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) { c.visit(w, r, page) })
	}
	return http.MaxBytesHandler(mux, maxForm)
}

var errNoPage = errors.New("the console has no such page")

// A visit is one request for a page. Templates read its exported parts.
type visit struct {
	*Console
	w      http.ResponseWriter
	r      *http.Request
	who    visitor
	client api.Client

	Self api.Self
	Form url.Values
	// Section is the item of the menu that the page belongs to.
	Section string
	// Done is the outcome of the action that led here.
	Done *outcome
}

func (c *Console) visit(w http.ResponseWriter, r *http.Request, page func(*visit) error) {
	who, _ := r.Context().Value(visitorKey{}).(visitor)
	v := &visit{Console: c, w: w, r: r, who: who, client: api.Client{Socket: c.cfg.Socket, For: who.name + " in the console"}}
	c.history.keep(c)
	err := r.ParseForm()
	if v.Form = r.Form; err == nil {
		v.Self, err = get(v, api.GetSelf)
	}
	if err == nil {
		v.Done = c.outcomes.take(who, v.Form.Get("done"))
		v.Form.Del("done")
		err = page(v)
	}
	if errors.Is(err, errNoPage) {
		v.render(http.StatusNotFound, "trouble", err)
	} else if err != nil {
		v.render(http.StatusConflict, "trouble", err)
	}
}

func ask[Req, Resp any](v *visit, route api.Route[Req, Resp], req Req) (Resp, error) {
	return route.Call(v.r.Context(), v.client, req)
}

func get[Resp any](v *visit, route api.Route[api.None, Resp]) (Resp, error) {
	return ask(v, route, api.None{})
}

// A view is what a page's template is given.
type view struct {
	*visit
	Data any
}

func (v *visit) render(status int, page string, data any) {
	web.Render(v.w, status, templates()[page], view{v, data})
}

// show sends a page of a section.
func (v *visit) show(page string, data any) error {
	if v.Section == "" {
		v.Section = page
	}
	v.render(http.StatusOK, page, data)
	return nil
}

// redirect leaves the link relative, which [http.Redirect] would not.
func (v *visit) redirect(to string) error {
	v.w.Header().Set("Location", to)
	v.w.WriteHeader(http.StatusSeeOther)
	return nil
}

// Admin reports whether this machine may change the session.
func (v *visit) Admin() bool { return v.Self.Admin == api.AdminFull }

// Local reports whether the visitor may change this machine.
func (v *visit) Local() bool { return v.who.local }

// Typed fits command lines to this daemon, which may be an instance or a user's own.
func (c *Console) Typed(lines ...string) string {
	var typed []string
	for _, line := range lines {
		program := c.cfg.Program
		if !strings.HasPrefix(line, "sudo ") {
			program = strings.TrimPrefix(program, "sudo ")
		}
		_, words, _ := strings.Cut(line, "tunneld")
		typed = append(typed, program+words)
	}
	return strings.Join(typed, "; ")
}

// With returns a link to a page that keeps the present query, but for the given names and values.
func (v *visit) With(page string, pairs ...string) template.URL { return link(page, v.Form, pairs...) }
