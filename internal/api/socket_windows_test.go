package api

import (
	"context"
	"errors"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/windows"
	"golang.zx2c4.com/wireguard/ipc/namedpipe"
)

var secret = Route[string, string]{http.MethodPost, "/v1/secret", Owner, time.Second}

func TestPipeIsOpenToItsUserAlone(t *testing.T) {
	path := filepath.Join(t.TempDir(), "sock")
	_, err := secret.Call(t.Context(), Client{Socket: path}, "")
	assert.Equal(t, CodeNoDaemon, CodeOf(err))

	l, err := Listen(path)
	require.NoError(t, err)
	secret.Handle(l, func(_ context.Context, text string) (string, error) { return text, nil })
	done := make(chan error)
	go func() { done <- l.Serve(t.Context()) }()
	t.Cleanup(func() {
		assert.NoError(t, <-done)
		assert.NoError(t, l.Close())
	})

	got, err := secret.Call(t.Context(), Client{Socket: strings.ToUpper(path)}, "hello")
	require.NoError(t, err)
	assert.Equal(t, "hello", got)

	conn, err := dial(t.Context(), path)
	require.NoError(t, err)
	defer conn.Close()
	handle := conn.(interface{ Handle() windows.Handle }).Handle()
	access, err := windows.GetSecurityInfo(handle, windows.SE_KERNEL_OBJECT, windows.DACL_SECURITY_INFORMATION)
	require.NoError(t, err)
	_, self, err := pipeOf(path)
	require.NoError(t, err)
	assert.Regexp(t, `^D:P?\(A;;\w+;;;`+self.String()+`\)$`, access.String())
}

func TestPipeOfAnotherOwnerIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "sock")
	name, _, err := pipeOf(path)
	require.NoError(t, err)
	admins, err := windows.SecurityDescriptorFromString("O:BAD:(A;;FA;;;WD)")
	require.NoError(t, err)
	other, err := (&namedpipe.ListenConfig{SecurityDescriptor: admins}).Listen(name)
	require.NoError(t, err)
	defer other.Close()
	go func() {
		if conn, err := other.Accept(); err == nil {
			conn.Close()
		}
	}()

	_, err = secret.Call(t.Context(), Client{Socket: path}, "an invite")
	assert.Equal(t, CodeDenied, CodeOf(err), "%v", err)
	_, err = Listen(path)
	assert.ErrorContains(t, err, "another program holds the pipe")
}

// trustees lists whom a file's access list names, but for the system, which Wine adds to each.
func trustees(t *testing.T, path string) (sids []string) {
	t.Helper()
	access, err := windows.GetNamedSecurityInfo(path, windows.SE_FILE_OBJECT, windows.DACL_SECURITY_INFORMATION)
	require.NoError(t, err)
	for _, entry := range strings.Split(access.String(), "(")[1:] {
		if sid := entry[strings.LastIndex(entry, ";")+1 : len(entry)-1]; sid != "SY" {
			sids = append(sids, sid)
		}
	}
	return sids
}

// A plain file stands in for the socket's, so that this runs where there are no Unix sockets.
func TestSocketFileIsMadePrivately(t *testing.T) {
	path := filepath.Join(t.TempDir(), "sock")
	name, self, err := pipeOf(path)
	require.NoError(t, err)
	alone := []string{self.String()}
	require.NotEqual(t, alone, trustees(t, filepath.Dir(path)))

	listener, err := createPrivately(path, self, func(draft string) (net.Listener, error) {
		assert.Equal(t, alone, trustees(t, filepath.Dir(draft)))
		require.NoError(t, os.WriteFile(draft, nil, 0o666))
		return listenOnPipe(name, self)
	})
	require.NoError(t, err)
	defer listener.Close()
	assert.Equal(t, alone, trustees(t, path))
	left, err := os.ReadDir(filepath.Dir(path))
	require.NoError(t, err)
	assert.Len(t, left, 1)

	_, err = Listen(path)
	assert.ErrorContains(t, err, "is not a socket")
}

func TestSocketIsServedBesideThePipe(t *testing.T) {
	path := filepath.Join(t.TempDir(), "sock")
	l, err := Listen(path)
	require.NoError(t, err)
	done := make(chan error)
	go func() { done <- l.Serve(t.Context()) }()
	t.Cleanup(func() {
		assert.NoError(t, <-done)
		assert.NoError(t, l.Close())
		assert.NoFileExists(t, path)
	})

	transport := http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("unix", path)
	}}
	resp, err := (&http.Client{Transport: &transport}).Get("http://tunneld/v1/nothing")
	if errors.Is(err, windows.WSAEAFNOSUPPORT) {
		t.Skip("this system has no Unix sockets")
	}
	require.NoError(t, err)
	defer resp.Body.Close()
	assert.Equal(t, http.StatusNotFound, resp.StatusCode)
	_, self, err := pipeOf(path)
	require.NoError(t, err)
	assert.Equal(t, []string{self.String()}, trustees(t, path))
}

func TestPipeServesAPathTooLongForASocket(t *testing.T) {
	l, err := Listen(filepath.Join(t.TempDir(), strings.Repeat("s", maxSocketPath)))
	require.NoError(t, err)
	assert.Len(t, l.socket.listeners, 1)
	assert.NoError(t, l.Close())
}
