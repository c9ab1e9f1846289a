//go:build unix

package api

import (
	"context"
	"fmt"
	"net"
	"os"
	"syscall"
)

const (
	// draftSuffix marks the socket's name until it is ready for callers.
	draftSuffix = "~"
	// maxSocketPath leaves room for that suffix and a NUL.
	maxSocketPath = len(syscall.RawSockaddrUnix{}.Path) - len(draftSuffix) - 1
)

func checkLength(path string) error {
	if len(path) > maxSocketPath {
		return fmt.Errorf("the socket's path has %d bytes, and this system allows %d; choose a shorter one with --socket or TUNNELD_SOCKET",
			len(path), maxSocketPath)
	}
	return nil
}

func dial(ctx context.Context, path string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "unix", path)
}

// publish listens under another name and renames the file, so that no caller
// finds a socket that is bound but not listening, or that has the wrong mode.
func publish(path string) ([]net.Listener, error) {
	draft := path + draftSuffix
	for _, name := range []string{path, draft} {
		if err := removeStale(name); err != nil {
			return nil, err
		}
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: draft})
	if err != nil {
		return nil, fmt.Errorf("cannot create the socket: %w", err)
	}
	if err = os.Chmod(draft, socketMode); err == nil {
		err = os.Rename(draft, path)
	}
	if err != nil {
		listener.Close()
		return nil, fmt.Errorf("cannot create the socket: %w", err)
	}
	listener.SetUnlinkOnClose(false)
	return []net.Listener{listener}, nil
}
