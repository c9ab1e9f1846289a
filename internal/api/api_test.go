//go:build unix

package api

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const daemonUser = 1000

var (
	echo   = Route[string, string]{http.MethodPost, "/v1/echo", Anyone, time.Minute}
	secret = Route[string, string]{http.MethodPost, "/v1/secret", Owner, time.Minute}
)

func repeat(_ context.Context, text string) (string, error) { return text, nil }

// socketPath is short, however long the test's name.
func socketPath(t *testing.T) string {
	dir, err := os.MkdirTemp("", "api")
	require.NoError(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	return filepath.Join(dir, "sock")
}

func listen(t *testing.T, path string) (*Listener, Client) {
	l, err := Listen(path)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, l.Close()) })
	echo.Handle(l, repeat)
	secret.Handle(l, repeat)
	return l, Client{Socket: path}
}

func serve(t *testing.T, l *Listener) {
	done := make(chan error)
	go func() { done <- l.Serve(t.Context()) }()
	t.Cleanup(func() { assert.NoError(t, <-done) })
}

// pose makes every caller seem to be the user in the result.
func pose(l *Listener) *atomic.Int64 {
	uid := new(atomic.Int64)
	l.callers.self = daemonUser
	l.callers.userOf = func(net.Conn) (int, error) { return int(uid.Load()), nil }
	return uid
}

func TestTheDaemonsOwnUserIsAnOwner(t *testing.T) {
	l, client := listen(t, socketPath(t))
	serve(t, l)
	got, err := secret.Call(t.Context(), client, "hello")
	require.NoError(t, err)
	assert.Equal(t, "hello", got)
}

func TestAccess(t *testing.T) {
	l, client := listen(t, socketPath(t))
	uid := pose(l)
	serve(t, l)
	for user, want := range map[int64]Code{0: "", daemonUser: "", 1001: CodeDenied} {
		uid.Store(user)
		_, err := secret.Call(t.Context(), client, "")
		assert.Equal(t, want, CodeOf(err), "user %d: %v", user, err)
		_, err = echo.Call(t.Context(), client, "")
		assert.NoError(t, err)
	}
	for _, access := range []Access{Up.access, Down.access, CreateInvite.access, Connect.access} {
		assert.Equal(t, Owner, access)
	}
}

func TestOneUserCannotCrowdOthersOut(t *testing.T) {
	l, client := listen(t, socketPath(t))
	uid := pose(l)
	uid.Store(1001)
	serve(t, l)
	var held net.Conn
	for range maxConnsPerUser {
		conn, err := net.Dial("unix", client.Socket)
		require.NoError(t, err)
		defer conn.Close()
		held = conn
	}
	_, err := echo.Call(t.Context(), client, "")
	assert.Error(t, err)

	for _, user := range []int64{0, 1002} {
		uid.Store(user)
		_, err = echo.Call(t.Context(), client, "")
		assert.NoError(t, err)
	}
	uid.Store(1001)
	held.Close()
	assert.Eventually(t, func() bool {
		_, err := echo.Call(t.Context(), client, "")
		return err == nil
	}, time.Minute, time.Millisecond)
}

func TestErrors(t *testing.T) {
	l, client := listen(t, socketPath(t))
	fail := Route[string, string]{http.MethodPost, "/v1/fail", Anyone, time.Minute}
	fail.Handle(l, func(context.Context, string) (string, error) { return "", errors.New("no such peer") })
	slow := Route[string, string]{http.MethodPost, "/v1/slow", Anyone, time.Millisecond}
	slow.Handle(l, func(ctx context.Context, _ string) (string, error) { <-ctx.Done(); return "", ctx.Err() })
	serve(t, l)

	_, err := fail.Call(t.Context(), client, "")
	assert.Equal(t, &Error{CodeFailed, "no such peer"}, err)
	_, err = slow.Call(t.Context(), client, "")
	assert.Equal(t, CodeTimeout, CodeOf(err))
	_, err = GetStatus.Call(t.Context(), client, None{})
	assert.Equal(t, CodeNoRoute, CodeOf(err))
	_, err = Route[int, string](echo).Call(t.Context(), client, 7)
	assert.Equal(t, CodeInvalid, CodeOf(err))
	_, err = echo.Call(t.Context(), client, strings.Repeat("x", MaxRequest-1))
	assert.ErrorContains(t, err, "larger than the limit")
	_, err = echo.Call(t.Context(), Client{Socket: client.Socket + "2"}, "")
	assert.Equal(t, CodeNoDaemon, CodeOf(err))
}

func TestACallerThatLeavesCancelsTheWork(t *testing.T) {
	l, client := listen(t, socketPath(t))
	ctx, leave := context.WithCancel(t.Context())
	ended := make(chan error)
	Up.Handle(l, func(ctx context.Context, _ UpRequest) (UpResult, error) {
		leave()
		<-ctx.Done()
		ended <- ctx.Err()
		return UpResult{}, ctx.Err()
	})
	serve(t, l)
	_, err := Up.Call(ctx, client, UpRequest{})
	assert.ErrorIs(t, err, context.Canceled)
	assert.ErrorIs(t, <-ended, context.Canceled)
}

func TestEarlyCallsWaitForServe(t *testing.T) {
	l, client := listen(t, filepath.Join(socketPath(t), "in", "new"))
	info, err := os.Stat(client.Socket)
	require.NoError(t, err)
	assert.EqualValues(t, socketMode, info.Mode().Perm())
	conn, err := net.Dial("unix", client.Socket)
	require.NoError(t, err)
	defer conn.Close()
	_, err = io.WriteString(conn, "POST /v1/echo HTTP/1.0\r\nContent-Length: 4\r\n\r\n\"hi\"")
	require.NoError(t, err)

	serve(t, l)
	answer, err := io.ReadAll(conn)
	require.NoError(t, err)
	assert.Regexp(t, `(?s)^HTTP/1.0 200 OK.*\r\n"hi"\n$`, string(answer))
}

func TestAStaleSocketIsReplacedAndALiveOneIsNot(t *testing.T) {
	path := socketPath(t)
	other, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	require.NoError(t, err)
	_, err = Listen(path)
	assert.ErrorContains(t, err, "already running")

	other.SetUnlinkOnClose(false)
	other.Close()
	_, err = echo.Call(t.Context(), Client{Socket: path}, "")
	assert.Equal(t, CodeNoDaemon, CodeOf(err))

	l, client := listen(t, path)
	serve(t, l)
	_, err = Listen(path)
	assert.ErrorContains(t, err, "already running")
	_, err = echo.Call(t.Context(), client, "")
	assert.NoError(t, err)
}

func TestAFileInTheWayIsKept(t *testing.T) {
	path := socketPath(t)
	require.NoError(t, os.WriteFile(path, []byte("notes"), 0o600))
	_, err := Listen(path)
	assert.ErrorContains(t, err, "is not a socket")
	assert.FileExists(t, path)
}

func TestTheLongestPath(t *testing.T) {
	path := socketPath(t)
	path += strings.Repeat("x", maxSocketPath-len(path))
	listen(t, path)
	_, err := Listen(path + "x")
	assert.ErrorContains(t, err, "choose a shorter one")
	_, err = echo.Call(t.Context(), Client{Socket: path + "x"}, "")
	assert.ErrorContains(t, err, "choose a shorter one")
}
