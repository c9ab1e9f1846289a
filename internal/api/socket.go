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

// A socket is a listener together with the lock that entitles us to its path.
type socket struct {
	path     string
	lock     *flock.Flock
	listener net.Listener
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

// close leaves the lock's file: removing it would let two daemons lock two files of one name.
func (s *socket) close() error {
	s.listener.Close() // Serve may have closed it
	return errors.Join(withdraw(s.path), s.lock.Unlock())
}
