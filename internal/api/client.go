package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"syscall"
)

// DefaultSocket is where the machine's main daemon listens.
const DefaultSocket = "/run/tunneld/tunneld.sock"

// A Client calls the daemon that listens on Socket. It keeps no connection
// between calls.
type Client struct {
	Socket string
	// For names, in the log, the person for whom an owner makes its calls.
	For string
}

// Call makes the call. Cancelling ctx cancels the daemon's work on it.
func (r Route[Req, Resp]) Call(ctx context.Context, c Client, req Req) (resp Resp, err error) {
	var body []byte
	if r.method != http.MethodGet {
		if body, err = json.Marshal(req); err != nil {
			return resp, err
		}
	}
	// The daemon's own account of a timeout is the better one, so wait for it.
	ctx, cancel := context.WithTimeout(ctx, r.timeout+ioTimeout)
	defer cancel()
	if body, err = c.exchange(ctx, r.method, r.path, body); err != nil {
		return resp, err
	}
	if err := json.Unmarshal(body, &resp); err != nil {
		return resp, fmt.Errorf("the daemon's answer makes no sense: %w", err)
	}
	return resp, nil
}

// exchange sends one request, and returns the body of a successful response.
func (c Client) exchange(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	resp, err := c.send(ctx, method, path, body)
	if err != nil {
		return nil, err
	}
	return c.readBody(resp)
}

// send returns a successful response, whose body the caller must close.
func (c Client) send(ctx context.Context, method, path string, body []byte) (*http.Response, error) {
	if err := checkLength(c.Socket); err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, method, "http://tunneld"+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if c.For != "" {
		req.Header.Set(forHeader, url.QueryEscape(c.For))
	}
	transport := http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return dial(ctx, c.Socket)
		},
	}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return nil, c.explain(err)
	}
	receiveChange(ctx, resp.Header)
	if resp.StatusCode == http.StatusOK {
		return resp, nil
	}
	if body, err = c.readBody(resp); err != nil {
		return nil, err
	}
	return nil, c.refusal(resp, body)
}

func (c Client) readBody(resp *http.Response) ([]byte, error) {
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return nil, c.explain(err)
	}
	return body, nil
}

// refusal reads the error in a response that is no success.
func (c Client) refusal(resp *http.Response, body []byte) error {
	refusal := new(Error)
	if json.Unmarshal(body, refusal) != nil || refusal.Message == "" {
		return fmt.Errorf("%s answered %q, which no tunneld daemon does; check --socket", c.Socket, resp.Status)
	}
	return refusal
}

// explain words a failure to reach the daemon.
func (c Client) explain(err error) error {
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
		return Errorf(CodeNoDaemon, "no daemon is running at %s; start one with `sudo tunneld up`", c.Socket)
	case errors.Is(err, fs.ErrPermission):
		return Errorf(CodeDenied, "no permission to reach the daemon at %s; run the command with sudo", c.Socket)
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("the daemon at %s does not answer; look at its log, or restart it", c.Socket)
	default:
		return fmt.Errorf("lost the daemon at %s (%w); check on it with `tunneld status`", c.Socket, err)
	}
}
