package main

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"time"

	"tunneld/internal/api"
)

// Some providers take only a redirect that is registered with its port, so the usual
// port is tried first.
const (
	redirectPath  = "/callback"
	usualRedirect = "http://" + api.RedirectAddr + redirectPath
)

// A redirectListener is where a provider sends the browser back to.
type redirectListener struct{ net.Listener }

func listenForRedirect(ctx context.Context) (redirectListener, error) {
	var config net.ListenConfig
	l, err := config.Listen(ctx, "tcp", api.RedirectAddr)
	if err != nil {
		l, err = config.Listen(ctx, "tcp", "127.0.0.1:0")
	}
	if err != nil {
		return redirectListener{}, fmt.Errorf("a sign-in needs a port on loopback: %w", err)
	}
	return redirectListener{l}, nil
}

func (l redirectListener) url() string { return "http://" + l.Addr().String() + redirectPath }

func (l redirectListener) forwardAdvice() string {
	return fmt.Sprintf("The provider offers no sign-in by a code, so the browser must come back to this machine. "+
		"From another, first run: ssh -L %s:%[1]s THIS-MACHINE", l.Addr())
}

// await returns the code of the first visit that belongs to the attempt.
func (l redirectListener) await(ctx context.Context, prompt api.SignInPrompt) (code string, _ error) {
	visits := make(chan url.Values, 1)
	server := &http.Server{ReadHeaderTimeout: 10 * time.Second, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != redirectPath || r.URL.Query().Get("state") != prompt.Attempt {
			http.Error(w, "This is not the sign-in that tunneld waits for. Open the link that it printed last.", http.StatusBadRequest)
			return
		}
		const page = "You can close this page. The terminal says whether you are signed in.\n"
		w.Header().Set("Content-Length", fmt.Sprint(len(page)))
		fmt.Fprint(w, page)
		_ = http.NewResponseController(w).Flush() // before the server closes; the browser may have left
		select {
		case visits <- r.URL.Query():
		default:
		}
	})}
	defer server.Close()
	go server.Serve(l) //nolint:errcheck // it ends with Close
	select {
	case query := <-visits:
		if code = query.Get("code"); code == "" {
			return "", fmt.Errorf("the provider refused the sign-in: %.300q", cmp.Or(query.Get("error_description"), query.Get("error")))
		}
		return code, nil
	case <-time.After(time.Until(prompt.Expires)):
		return "", errSignInLate
	case <-ctx.Done():
		return "", ctx.Err()
	}
}
