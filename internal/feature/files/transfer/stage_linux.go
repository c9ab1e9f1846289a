package transfer

import (
	"errors"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// move takes a name from tree to the destination, unless it is there already.
func (s *stage) move(tree *os.Root, name string) error {
	from, err := tree.Open(".")
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := s.dir.Open(".")
	if err != nil {
		return err
	}
	defer to.Close()
	err = unix.Renameat2(int(from.Fd()), name, int(to.Fd()), name, unix.RENAME_NOREPLACE)
	if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOSYS) { // NFS, for one
		return s.moveByLink(tree, name)
	}
	return os.NewSyscallError("rename", err)
}

// lock keeps other receivers out of a stage, where the file system has locks.
func lock(root *os.Root) (unlock func(), free bool) {
	f, err := root.Open(".")
	if err != nil {
		return func() {}, true // the first use of the stage meets the same failure
	}
	if errors.Is(unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK) {
		f.Close()
		return nil, false
	}
	return func() { f.Close() }, true
}

// startFlush begins to write a range of f to the disk, and does not wait for that.
func startFlush(f *os.File, offset, size int64) {
	_ = unix.SyncFileRange(int(f.Fd()), offset, size, unix.SYNC_FILE_RANGE_WRITE) // the final sync reports failures
}

func syncAll(root *os.Root) error {
	f, err := root.Open(".")
	if err != nil {
		return err
	}
	defer f.Close()
	return os.NewSyscallError("syncfs", unix.Syncfs(int(f.Fd())))
}

func isOurs(info fs.FileInfo) bool { return int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid() }
