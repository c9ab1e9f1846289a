package transfer

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"tunneld/internal/wire/pb"
)

const (
	stagePrefix = ".tunneld-partial-"
	// treeName is where whole files are put together inside a stage.
	treeName = "whole"
	// Above maxSingleSyncs files, it is quicker to flush the whole file system once.
	maxSingleSyncs = 32
)

// A stage is the private folder, inside the destination, of an unfinished transfer.
type stage struct {
	dir, root *os.Root
	name      string
	unlock    func()
}

func digest(text string) string { return fmt.Sprintf("%.16x", sha256.Sum256([]byte(text))) }

func partName(e *pb.FileEntry) string { return digest(string(e.GetPath())) + ".part" }

func modeOf(e *pb.FileEntry) fs.FileMode { return fs.FileMode(e.GetMode()).Perm() }

func errExists(name string) error {
	return fmt.Errorf("%q already exists in the receiver's folder; move it away, or receive into another folder", name)
}

func checkFree(dir *os.Root, names []string) error {
	for _, name := range names {
		if _, err := dir.Lstat(name); err == nil {
			return errExists(name)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// CheckWritable reports whether a transfer could be received into dir.
func CheckWritable(dir *os.Root) error {
	name := stagePrefix + digest(time.Now().String())
	if err := dir.Mkdir(name, 0o700); err != nil {
		return errors.Unwrap(err)
	}
	return dir.Remove(name)
}

func openStage(dir *os.Root, sender string, names []string) (*stage, error) {
	name := stagePrefix + digest(sender+"/"+strings.Join(slices.Sorted(slices.Values(names)), "/"))
	err := dir.Mkdir(name, 0o700)
	if errors.Is(err, fs.ErrExist) { // in a shared folder, someone else may have made it
		var info fs.FileInfo
		if info, err = dir.Lstat(name); err == nil && (!info.IsDir() || !isOurs(info)) {
			err = fmt.Errorf("%s is in the way, and is not this user's folder; remove it", name)
		}
	}
	if err != nil {
		return nil, err
	}
	root, err := dir.OpenRoot(name)
	if err != nil {
		return nil, err
	}
	unlock, free := lock(root)
	if !free { // both would write to the same parts, and each checksum would still match
		root.Close()
		return nil, errors.New("another `tunneld receive` is taking the same names from the same member into this folder; let it finish, or stop it")
	}
	return &stage{dir, root, name, unlock}, nil
}

// close leaves the stage behind only if it holds something.
func (s *stage) close() {
	s.root.Close()
	_ = s.dir.Remove(s.name)
	s.unlock()
}

// publish gives whole files their final names. It never replaces anything.
func (s *stage) publish(l *listing) error {
	if err := checkFree(s.dir, l.Names); err != nil { // while the parts can still be kept
		return err
	}
	if err := s.assemble(l); err != nil {
		return err
	}
	if l.Files > maxSingleSyncs {
		if err := syncAll(s.root); err != nil {
			return err
		}
	}
	tree, err := s.root.OpenRoot(treeName)
	if err != nil {
		return err
	}
	defer tree.Close()
	for _, name := range l.Names {
		if err := s.move(tree, name); errors.Is(err, fs.ErrExist) {
			return errExists(name)
		} else if err != nil {
			return err
		}
	}
	for _, e := range slices.Backward(l.entries) { // a folder may shut its owner out
		s.finish(e)
	}
	return s.dir.RemoveAll(s.name)
}

func (s *stage) assemble(l *listing) error {
	err := errors.Join(s.root.RemoveAll(treeName), s.root.Mkdir(treeName, 0o700))
	for i := 0; i < len(l.entries) && err == nil; i++ {
		e := l.entries[i]
		path := filepath.Join(treeName, string(e.GetPath()))
		if e.GetKind() == pb.FileEntry_FOLDER {
			err = s.root.Mkdir(path, modeOf(e)|0o700)
		} else if _, err = s.root.Lstat(path); err == nil {
			err = fmt.Errorf("this file system takes %q for another of the names sent; rename it", e.GetPath())
		} else {
			err = s.root.Rename(partName(e), path)
		}
	}
	return err
}

// finish sets the time, and takes away rights that only the transfer needed.
// Not every file system keeps either.
func (s *stage) finish(e *pb.FileEntry) {
	path := filepath.FromSlash(string(e.GetPath()))
	_ = s.dir.Chtimes(path, time.Time{}, time.Unix(e.GetModified(), 0))
	if info, err := s.dir.Lstat(path); err == nil && info.Mode().Perm()&^modeOf(e) != 0 {
		_ = s.dir.Chmod(path, info.Mode().Perm()&modeOf(e))
	}
}

// moveByLink is move without the kernel's help. A link fails on an existing name,
// and so does the renaming of a folder.
func (s *stage) moveByLink(tree *os.Root, name string) error {
	info, err := tree.Lstat(name)
	if err != nil {
		return err
	}
	staged := filepath.Join(s.name, treeName, name)
	if info.IsDir() {
		return s.dir.Rename(staged, name)
	}
	return s.dir.Link(staged, name)
}
