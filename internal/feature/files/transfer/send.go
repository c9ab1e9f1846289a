package transfer

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"tunneld/internal/wire/pb"
)

// A Source is files and folders that are ready to be sent.
type Source struct {
	listing
	local []string // the path of each entry on this machine
	// Skipped lists what was found in folders and is neither file nor folder.
	Skipped []string
	// Renamed lists what goes under another name than its own.
	Renamed []Renaming
}

// A Refusal is the receiver's reason for giving up, in its own words.
type Refusal string

func (r Refusal) Error() string { return string(r) }

// Scan lists paths and all below them. Only the paths themselves may be symlinks.
func Scan(paths []string) (*Source, error) {
	s := new(Source)
	names := make([]string, len(paths))
	for i, path := range paths {
		whole, err := filepath.Abs(path)
		if err != nil {
			return nil, err
		}
		names[i] = filepath.Base(whole)
	}
	for i, name := range sendable(names) {
		path := paths[i]
		info, err := os.Stat(path)
		if err != nil {
			return nil, err
		}
		if !info.IsDir() && !info.Mode().IsRegular() {
			return nil, fmt.Errorf("%s is neither a file nor a folder", path)
		}
		if err := s.scan(path, name, name != names[i], info); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (s *Source) scan(local, path string, renamed bool, info fs.FileInfo) error {
	e := &pb.FileEntry{Path: []byte(path), Mode: uint32(info.Mode().Perm()), Modified: info.ModTime().Unix()}
	switch {
	case info.IsDir():
		e.Kind = pb.FileEntry_FOLDER
	case info.Mode().IsRegular():
		e.Size = info.Size()
	default:
		s.Skipped = append(s.Skipped, local)
		return nil
	}
	if err := s.add(e); err != nil {
		return err
	}
	s.local = append(s.local, local)
	if renamed {
		s.Renamed = append(s.Renamed, Renaming{local, path})
	}
	f, err := os.Open(local) // a file too, to fail before anything is sent
	if err != nil {
		return err
	}
	defer f.Close()
	if !info.IsDir() {
		if e.GetSize() == 0 && hasContent(f) {
			return fmt.Errorf("%s has content but no size, as files in /proc do; send a copy of it", local)
		}
		return nil
	}
	children, err := f.Readdir(0)
	if err != nil {
		return err
	}
	names := make([]string, len(children))
	for i, child := range children {
		names[i] = child.Name()
	}
	for i, name := range sendable(names) {
		if err := s.scan(filepath.Join(local, names[i]), path+"/"+name, name != names[i], children[i]); err != nil {
			return err
		}
	}
	return nil
}

func hasContent(f *os.File) bool {
	n, _ := f.Read(make([]byte, 1))
	return n > 0
}

type sender struct {
	*Source
	wire
	totals   Totals
	progress func(Totals)
	kept     map[uint32]*pb.FileMark
}

// Send makes one attempt, and returns nil once the receiver has stored everything.
func (s *Source) Send(conn io.ReadWriter, progress func(Totals)) (Totals, error) {
	t := &sender{s, newWire(conn), s.Totals, progress, map[uint32]*pb.FileMark{}}
	err := t.exchange(t.offer, (*pb.FileReceipt).GetReady)
	if err == nil {
		err = t.exchange(t.sendFiles, (*pb.FileReceipt).GetStored)
	}
	return t.totals, err
}

// exchange writes, and reads up to the awaited receipt. The reason for a failed
// write is there to be read, too.
func (t *sender) exchange(write func() error, awaited func(*pb.FileReceipt) bool) error {
	err := write()
	if err == nil {
		err = t.out.Flush()
	}
	if err != nil && !IsInterruption(err) {
		return err
	}
	for {
		var receipt pb.FileReceipt
		switch err := t.read(&receipt); {
		case err != nil:
			return err
		case receipt.GetFailure() != "":
			return Refusal(receipt.GetFailure())
		case awaited(&receipt):
			return nil
		}
		if mark := receipt.GetKept(); mark != nil && int(mark.GetEntry()) < len(t.entries) && len(mark.GetSum()) == sha256.Size {
			t.kept[mark.GetEntry()] = mark
		}
	}
}

func (t *sender) offer() error {
	err := t.write(&pb.FileOffer{Entries: uint32(len(t.entries))})
	for i := 0; i < len(t.entries) && err == nil; i++ {
		err = t.write(t.entries[i])
	}
	return err
}

func (t *sender) sendFiles() error {
	for i, e := range t.entries {
		if e.GetKind() != pb.FileEntry_FILE {
			continue
		}
		if err := t.sendFile(uint32(i), e.GetSize()); errors.Is(err, io.EOF) {
			return fmt.Errorf("%s changed while it was being sent; send it again", t.local[i])
		} else if err != nil {
			return err
		}
	}
	return nil
}

// sendFile returns [io.EOF] if the file does not hold still.
func (t *sender) sendFile(entry uint32, size int64) error {
	f, err := os.Open(t.local[entry])
	if err != nil {
		return err
	}
	defer f.Close()
	before, err := f.Stat()
	if err != nil {
		return err
	}
	kept, sum := t.kept[entry], sha256.New()
	offset := min(max(kept.GetOffset(), 0), size)
	if err := t.copy(sum, f, offset, func(int64) {}); err != nil {
		return err
	}
	if offset > 0 && !bytes.Equal(sum.Sum(nil), kept.GetSum()) {
		offset, sum = 0, sha256.New()
	}
	t.totals.Resumed += offset
	t.moved(offset)
	if err := t.write(&pb.FileMark{Entry: entry, Offset: offset}); err != nil {
		return err
	}
	if err := t.copy(io.MultiWriter(t.out, sum), io.NewSectionReader(f, offset, size-offset), size-offset, t.moved); err != nil {
		return err
	}
	after, err := f.Stat()
	if err != nil {
		return err
	}
	if after.Size() != size || !after.ModTime().Equal(before.ModTime()) {
		return io.EOF
	}
	return t.write(&pb.FileMark{Entry: entry, Offset: size, Sum: sum.Sum(nil)})
}

func (t *sender) moved(n int64) {
	t.totals.Done += n
	t.progress(t.totals)
}
