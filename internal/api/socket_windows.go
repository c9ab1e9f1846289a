package api

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/windows"
	"golang.zx2c4.com/wireguard/ipc/namedpipe"
)

// On Windows a named pipe stands in for the socket, whose file modes would keep
// nobody out. Only the daemon's own user may open the pipe. Any user may make
// one of the same name first, so a caller checks whose it is.

const pipeBuffer = 64 << 10

// checkLength takes any path, since a pipe's name holds only its hash.
func checkLength(string) error { return nil }

// pipeOf returns the name of the pipe that stands for path, and this process's user.
func pipeOf(path string) (name string, self *windows.SID, err error) {
	if path, err = filepath.Abs(path); err != nil {
		return "", nil, err
	}
	user, err := windows.GetCurrentProcessToken().GetTokenUser()
	if err != nil {
		return "", nil, err
	}
	// Wine knows the prefix only in capitals.
	return fmt.Sprintf(`\\.\PIPE\tunneld-%x`, sha256.Sum256([]byte(strings.ToLower(path)))), user.User.Sid, nil
}

func dial(ctx context.Context, path string) (net.Conn, error) {
	name, self, err := pipeOf(path)
	if err != nil {
		return nil, err
	}
	return (&namedpipe.DialConfig{ExpectedOwner: self}).DialContext(ctx, name)
}

func publish(path string) (net.Listener, error) {
	name, self, err := pipeOf(path)
	if err != nil {
		return nil, err
	}
	onlySelf, err := windows.SecurityDescriptorFromString(fmt.Sprintf("O:%[1]sD:P(A;;FA;;;%[1]s)", self))
	if err != nil {
		return nil, err
	}
	config := namedpipe.ListenConfig{SecurityDescriptor: onlySelf, InputBufferSize: pipeBuffer, OutputBufferSize: pipeBuffer}
	listener, err := config.Listen(name)
	switch {
	case errors.Is(err, windows.ERROR_ACCESS_DENIED):
		return nil, fmt.Errorf("another program holds the pipe of %s; end it, or choose another --socket", path)
	case err != nil:
		return nil, fmt.Errorf("cannot create the pipe: %w", err)
	}
	// The listener holds the name with an instance that it never serves. Wine hands that
	// to the first caller, who had better be us. Windows refuses this call.
	if unserved, err := os.Open(name); err == nil {
		unserved.Close()
	}
	return listener, nil
}

// withdraw has nothing to do: a pipe ends with its listener.
func withdraw(string) error { return nil }
