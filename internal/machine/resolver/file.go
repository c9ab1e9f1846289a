package resolver

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

// lockPatience bounds the wait for another daemon's edit. Any user can lock a
// file that they can read, so the edit then goes ahead regardless.
const lockPatience = time.Second

// A file is a resolv.conf and its backup. It is always written in place, which
// works through a bind mount or a symlink, and keeps the owner and the label.
type file struct{ path, backup string }

func (f file) read() (text string, c conf, err error) {
	data, err := os.ReadFile(f.path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", conf{created: true}, nil
	}
	if c = parseConf(string(data)); c.damaged {
		if c.original, err = f.load(); err != nil {
			err = fmt.Errorf("tunneld's block in %s has lost its end, and there is no sound backup; remove the block by hand: %w", f.path, err)
		}
	}
	return string(data), c, err
}

// edit changes which daemons the file lists. It writes only what differs.
func (f file) edit(change func(conf) conf) error {
	lock := flock.New(f.path, flock.SetFlag(os.O_RDONLY))
	ctx, cancel := context.WithTimeout(context.Background(), lockPatience)
	defer cancel()
	_, _ = lock.TryLockContext(ctx, 2*time.Millisecond)
	defer lock.Close()

	before, c, err := f.read()
	if err != nil {
		return err
	}
	c = change(c)
	hostname, _ := os.Hostname()
	switch after := c.render(hostname); {
	case after == before:
		return nil
	case after == "" && c.created:
		return f.remove()
	default:
		if len(c.daemons) > 0 {
			f.save(c.original)
		}
		return f.overwrite(before, after, c.created)
	}
}

// sumLine heads a backup. It is a comment, so a backup can be copied back by hand.
func sumLine(text string) string {
	return fmt.Sprintf("# tunneld: CRC-32 of the rest: %08x\n", crc32.ChecksumIEEE([]byte(text)))
}

func (f file) load() (string, error) {
	saved, err := os.ReadFile(f.backup)
	if err != nil {
		return "", err
	}
	first, text, _ := strings.Cut(string(saved), "\n")
	if first+"\n" != sumLine(text) {
		return "", fmt.Errorf("%s is damaged", f.backup)
	}
	return text, nil
}

// save may fail, as on a full disk: an edit can be undone without its backup, and
// load refuses half of one.
func (f file) save(text string) {
	if saved, err := f.load(); err != nil || saved != text {
		_ = os.WriteFile(f.backup, []byte(sumLine(text)+text), 0o600)
	}
}

// overwrite replaces the text in one write, so that no reader finds the file
// empty, or with the tail of the old text.
func (f file) overwrite(before, after string, created bool) error {
	out, err := os.OpenFile(f.path, os.O_WRONLY|os.O_CREATE, 0o644) //nolint:gosec // every user resolves names
	if err != nil {
		return err
	}
	if created {
		err = out.Chmod(0o644) // whatever the umask
	}
	if err == nil {
		_, err = out.WriteString(after + strings.Repeat("\n", max(0, len(before)-len(after))))
	}
	if err == nil {
		err = out.Truncate(int64(len(after)))
	}
	return errors.Join(err, out.Close())
}

// remove deletes the file, but not a symlink to it.
func (f file) remove() error {
	target, err := filepath.EvalSymlinks(f.path)
	if err != nil {
		return err
	}
	return os.Remove(target)
}

func (f file) dropBackup() error {
	if err := os.Remove(f.backup); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
