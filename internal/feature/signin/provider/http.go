package provider

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

const (
	requestTimeout = 15 * time.Second
	maxAnswer      = 1 << 20
	maxURL         = 2048
)

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// through returns a client whose requests go through f.
func through(f roundTripper) *http.Client { return &http.Client{Transport: f} }

// bounded returns a client on base's transport that speaks only https, and
// neither waits nor reads without end.
func bounded(base *http.Client) *http.Client {
	next := http.DefaultTransport
	if base != nil && base.Transport != nil {
		next = base.Transport
	}
	return through(func(r *http.Request) (*http.Response, error) {
		if r.URL.Scheme != "https" {
			return nil, errors.New("not an https URL")
		}
		if r.Response != nil && r.Method == http.MethodPost {
			return nil, errors.New("a request that holds secrets was redirected")
		}
		ctx, cancel := context.WithTimeout(r.Context(), requestTimeout)
		defer cancel()
		answer, err := next.RoundTrip(r.WithContext(ctx))
		if err != nil {
			return nil, err
		}
		// The body is read here because oauth2 does not always close it.
		defer answer.Body.Close()
		body, err := io.ReadAll(io.LimitReader(answer.Body, maxAnswer+1))
		if err != nil {
			return nil, err
		}
		if len(body) > maxAnswer {
			return nil, errors.New("the answer is too large")
		}
		answer.Body = io.NopCloser(bytes.NewReader(body))
		return answer, nil
	})
}

// isHTTPS reports whether link is fit to fetch, to print and to hand to a browser.
func isHTTPS(link string) bool {
	u, err := url.Parse(link)
	return err == nil && u.Scheme == "https" && u.Hostname() != "" && u.User == nil &&
		printable(link, maxURL) && !strings.Contains(link, " ")
}

// printable reports whether s is 1 to limit bytes of visible text.
func printable(s string, limit int) bool {
	return s != "" && len(s) <= limit && utf8.ValidString(s) &&
		!strings.ContainsFunc(s, func(r rune) bool { return !unicode.IsPrint(r) })
}
