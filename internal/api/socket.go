package api

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/gofrs/flock"
)

const (
	// draftSuffix marks the socket's name until it is ready for callers.
	draftSuffix = "~"
	// maxSocketPath leaves room for that suffix and a NUL.
	maxSocketPath = len(syscall.RawSockaddrUnix{}.Path) - len(draftSuffix) - 1
	// lockPatience covers a killed daemon that the kernel is still tearing down.
	lockPatience = time.Second
)

// A socket is a listener together with the lock that entitles us to its path.
type socket struct {
	path     string
	lock     *flock.Flock
	listener *net.UnixListener
}

func checkLength(path string) error {
	if len(path) > maxSocketPath {
		return fmt.Errorf("the socket's path has %d bytes, and this system allows %d; choose a shorter one with --socket or TUNNELD_SOCKET",
			len(path), maxSocketPath)
	}
	return nil
}

func claim(path string) (*socket, error) {
	if err := checkLength(path); err != nil {
		return nil, err
	}
	if err := makePublicDir(filepath.Dir(path)); err != nil {
		return nil, fmt.Errorf("cannot create the socket's folder: %w", err)
	}
	lock := flock.New(path + ".lock")
	ctx, cancel := context.WithTimeout(context.Background(), lockPatience)
	defer cancel()
	if _, err := lock.TryLockContext(ctx, 2*time.Millisecond); errors.Is(err, context.DeadlineExceeded) {
		return nil, errTaken(path)
	} else if err != nil {
		return nil, fmt.Errorf("cannot lock the socket: %w", err)
	}
	listener, err := publish(path)
	if err != nil {
		return nil, errors.Join(err, lock.Unlock())
	}
	return &socket{path, lock, listener}, nil
}

func errTaken(path string) error {
	return fmt.Errorf("a daemon is already running at %s; stop it first, or give this one its own --socket and --state-dir", path)
}

// makePublicDir creates dir if need be, open to every user whatever the umask.
func makePublicDir(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return os.Chmod(dir, 0o755)
}

// publish listens under another name and renames the file, so that no caller
// finds a socket that is bound but not listening, or that has the wrong mode.
func publish(path string) (*net.UnixListener, error) {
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
	return listener, nil
}

// removeStale removes path only if it is a socket on which nobody listens.
func removeStale(path string) error {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode().Type() != fs.ModeSocket:
		return fmt.Errorf("%s exists and is not a socket; move it, or choose another --socket", path)
	}
	if conn, err := net.Dial("unix", path); err == nil {
		conn.Close()
		return errTaken(path)
	}
	return os.Remove(path)
}

// close leaves the lock's file: removing it would let two daemons lock two files of one name.
func (s *socket) close() error {
	s.listener.Close() // Serve may have closed it
	err := os.Remove(s.path)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return errors.Join(err, s.lock.Unlock())
}
