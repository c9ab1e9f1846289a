package api

import (
	"context"
	"net/http"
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
	_, err := secret.Call(t.Context(), Client{path}, "")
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

	got, err := secret.Call(t.Context(), Client{strings.ToUpper(path)}, "hello")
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

	_, err = secret.Call(t.Context(), Client{path}, "an invite")
	assert.Equal(t, CodeDenied, CodeOf(err), "%v", err)
	_, err = Listen(path)
	assert.ErrorContains(t, err, "another program holds the pipe")
}
