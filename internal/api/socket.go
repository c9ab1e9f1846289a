package api

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
)

// lockPatience covers a killed daemon that the kernel is still tearing down.
const lockPatience = time.Second

// A socket is the listeners for a path, together with the lock that entitles us to it.
type socket struct {
	path      string
	lock      *flock.Flock
	listeners []net.Listener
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
	listeners, err := publish(path)
	if err != nil {
		return nil, errors.Join(err, lock.Unlock())
	}
	return &socket{path, lock, listeners}, nil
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
	for _, listener := range s.listeners {
		listener.Close() // Serve may have closed it
	}
	err := os.Remove(s.path)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return errors.Join(err, s.lock.Unlock())
}
