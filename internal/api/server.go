package api

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"time"
)

const (
	// MaxRequest is the most bytes in the body of a request.
	MaxRequest = 1 << 20

	maxHeader = 8 << 10
	// ioTimeout bounds reading a request, writing a response, and an idle connection.
	ioTimeout = 10 * time.Second
)

// A Listener answers calls on a socket that it alone holds.
type Listener struct {
	socket  *socket
	routes  *http.ServeMux
	callers *callers
	streams streamQuota
}

// Listen takes the socket at path, replacing one that a dead daemon left. From
// the moment the file exists it has its final mode and accepts connections,
// which wait until Serve is called.
func Listen(path string) (*Listener, error) {
	socket, err := claim(path)
	if err != nil {
		return nil, err
	}
	l := &Listener{socket: socket, routes: http.NewServeMux(), callers: newCallers()}
	l.routes.HandleFunc("/", func(w http.ResponseWriter, req *http.Request) {
		refuse(w, Errorf(CodeNoRoute, "the running daemon does not know %s %s; if tunneld was upgraded, restart the daemon",
			req.Method, req.URL.Path))
	})
	return l, nil
}

// Serve answers calls until ctx ends. It then cancels those under way, and
// gives them a few seconds to answer.
func (l *Listener) Serve(ctx context.Context) error {
	server := &http.Server{
		Handler:        l.routes,
		ReadTimeout:    ioTimeout,
		WriteTimeout:   ioTimeout,
		MaxHeaderBytes: maxHeader,
	}
	l.callers.attach(ctx, server)
	defer server.Close()

	failed := make(chan error, len(l.socket.listeners))
	for _, listener := range l.socket.listeners {
		go func() { failed <- server.Serve(listener) }()
	}
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	_ = server.Shutdown(grace) // Close ends whoever outstays the grace
	for range l.socket.listeners {
		if err := <-failed; !errors.Is(err, http.ErrServerClosed) {
			return err
		}
	}
	return nil
}

// Close removes the socket and lets another daemon take its path.
func (l *Listener) Close() error { return l.socket.close() }

// Handle makes handler answer the route. Calls run concurrently. A handler's
// context ends when its caller goes away, the route's time runs out, or the
// server stops. The text of its error is shown to the user.
func (r Route[Req, Resp]) Handle(l *Listener, handler func(context.Context, Req) (Resp, error)) {
	l.routes.HandleFunc(r.method+" "+r.path, func(w http.ResponseWriter, call *http.Request) {
		if r.access != Anyone && !l.callers.mayChange(call.Context()) {
			refuse(w, Errorf(CodeDenied, "permission denied: only root or the daemon's own user may do that; run the command with sudo"))
			return
		}
		var req Req
		limit := int64(MaxRequest)
		if large, ok := any(req).(interface{ maxSize() int64 }); ok {
			limit = large.maxSize()
		}
		if err := decode(http.MaxBytesReader(w, call.Body, limit), &req); err != nil {
			refuse(w, err)
			return
		}
		ctx, cancel := context.WithTimeout(standingIn(call), r.timeout)
		defer cancel()
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(r.timeout + ioTimeout))
		resp, err := handler(sendChanges(ctx, w.Header()), req)
		if err != nil {
			refuse(w, interrupted(ctx, err))
			return
		}
		respond(w, http.StatusOK, resp)
	})
}

// decode reads body to its end, after which net/http notices a caller that leaves.
func decode(body io.Reader, req any) error {
	data, err := io.ReadAll(body)
	if over, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return Errorf(CodeInvalid, "the request is larger than the limit of %d bytes", over.Limit)
	}
	if err == nil && len(data) > 0 {
		err = json.Unmarshal(data, req)
	}
	if err != nil {
		return Errorf(CodeInvalid, "cannot read the request: %v", err)
	}
	return nil
}

// interrupted rewords a handler's error if the end of its context caused it.
func interrupted(ctx context.Context, err error) error {
	switch {
	case ctx.Err() == nil:
		return err
	case errors.Is(ctx.Err(), context.Canceled):
		return errors.New("the daemon is stopping") // or the caller left, and reads nothing
	case err.Error() == ctx.Err().Error():
		return Errorf(CodeTimeout, "the daemon ran out of time; try again")
	default:
		return Errorf(CodeTimeout, "%v", err)
	}
}

func refuse(w http.ResponseWriter, err error) {
	code := CodeOf(err)
	respond(w, code.httpStatus(), Error{code, err.Error()})
}

func respond(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // fails only if the caller has left
}
