package metrics

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"runtime"
	"sync"
	"time"

	vm "github.com/VictoriaMetrics/metrics"
	"golang.org/x/net/netutil"
)

// Anyone who reaches the port may ask, so what they can tie up is bounded.
const (
	maxScrapers   = 16
	maxHeader     = 16 << 10
	scrapeTimeout = 10 * time.Second
)

// Serve answers GET /metrics at a TCP address with a page that fill has filled,
// and GET /v1/ready, until stop is called. With an empty address it does nothing.
func Serve(address string, fill func(Page), ready func(context.Context) bool) (stop func(), err error) {
	if address == "" {
		return func() {}, nil
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		if failed, ok := errors.AsType[*net.OpError](err); ok {
			err = failed.Err // without the address again
		}
		//nolint:errorlint // callers would add advice about their own ports
		return nil, fmt.Errorf("cannot serve metrics at %s (%v); give --metrics a free port at an address of this machine", address, err)
	}
	server := &http.Server{
		Handler:        handler(fill, ready),
		ReadTimeout:    scrapeTimeout,
		WriteTimeout:   scrapeTimeout,
		MaxHeaderBytes: maxHeader,
		ErrorLog:       slog.NewLogLogger(slog.DiscardHandler, slog.LevelDebug),
	}
	server.SetKeepAlivesEnabled(false) // an idle scraper would keep its place
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(netutil.LimitListener(listener, maxScrapers)) }) // until Close
	return func() {
		_ = server.Close()
		serving.Wait()
	}, nil
}

func handler(fill func(Page), ready func(context.Context) bool) http.Handler {
	vm.ExposeMetadata(true)
	routes := http.NewServeMux()
	routes.Handle("GET /{$}", http.RedirectHandler("/metrics", http.StatusFound))
	routes.HandleFunc("GET /metrics", func(w http.ResponseWriter, _ *http.Request) {
		page := Page{vm.NewSet()}
		page.gauge(runtime.NumGoroutine(), "goroutines")
		fill(page)
		w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
		page.set.WritePrometheus(w)
	})
	routes.HandleFunc("GET /v1/ready", func(w http.ResponseWriter, call *http.Request) {
		if ready(call.Context()) {
			fmt.Fprintln(w, "ready")
		} else {
			http.Error(w, "not ready", http.StatusServiceUnavailable)
		}
	})
	return routes
}
