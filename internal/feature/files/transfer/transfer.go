// Package transfer sends files and folders over a pair of byte streams. It runs
// in the commands, with their users' rights; daemons only carry its bytes.
//
// The sender lists everything, and the receiver says what it has kept from
// earlier attempts. The sender then sends the rest of each file and its
// checksum, and the receiver gives everything its final name.
package transfer

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"unicode"

	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	"tunneld/internal/wire/pb"
)

// Limits on one transfer.
const (
	MaxEntries = 200_000 // files and folders
	MaxName    = 255     // bytes in one name
	MaxPath    = 2048    // bytes in one path
	maxPaths   = 32 << 20
	maxBytes   = 1 << 60

	maxMessage = 2 * MaxPath
	bufferSize = 256 << 10
)

// Totals say how large a transfer is, and how far it has come.
type Totals struct {
	Names   []string `json:"names"` // at the top
	Files   int      `json:"files"`
	Folders int      `json:"folders"`
	Bytes   int64    `json:"bytes"`
	Resumed int64    `json:"resumed_bytes"` // kept from an earlier attempt
	Done    int64    `json:"-"`
}

// An Interruption is a failure of the streams, after which another attempt can resume.
type Interruption struct{ Cause error }

func (e *Interruption) Error() string { return e.Cause.Error() }
func (e *Interruption) Unwrap() error { return e.Cause }

var errProtocol = errors.New("the other end breaks the protocol; upgrade tunneld on both machines")

// A listing is a checked list of entries, in which parents come first.
type listing struct {
	entries  []*pb.FileEntry
	isFolder map[string]bool
	paths    int // bytes
	Totals
}

func (l *listing) add(e *pb.FileEntry) error {
	path, folder := string(e.GetPath()), e.GetKind() == pb.FileEntry_FOLDER
	if err := checkPath(path); err != nil {
		return err
	}
	_, twice := l.isFolder[path]
	slash := strings.LastIndexByte(path, '/')
	switch l.paths += len(path); {
	case len(l.entries) >= MaxEntries || l.paths > maxPaths:
		return fmt.Errorf("one transfer takes at most %d files and folders, with %d MiB of paths; send an archive instead", MaxEntries, maxPaths>>20)
	case twice:
		return fmt.Errorf("two things are named %q; send them apart", path)
	case slash >= 0 && !l.isFolder[path[:slash]],
		!folder && e.GetKind() != pb.FileEntry_FILE,
		e.GetSize() < 0, e.GetSize() > maxBytes-l.Bytes:
		return errProtocol
	}
	if l.isFolder == nil {
		l.isFolder = map[string]bool{}
	}
	l.entries, l.isFolder[path] = append(l.entries, e), folder
	if slash < 0 {
		l.Names = append(l.Names, path)
	}
	if folder {
		l.Folders++
	} else {
		l.Files++
		l.Bytes += e.GetSize()
	}
	return nil
}

// checkPath refuses a path that could leave its folder or steer a terminal.
func checkPath(path string) error {
	if len(path) > MaxPath || strings.HasPrefix(path, stagePrefix) {
		return fmt.Errorf("the path %.80q is longer than %d bytes, or is that of an unfinished transfer", path, MaxPath)
	}
	for name := range strings.SplitSeq(path, "/") {
		switch {
		case len(name) > MaxName:
			return fmt.Errorf("the name %.80q is longer than %d bytes; rename it", name, MaxName)
		case strings.ContainsFunc(name, unicode.IsControl):
			return fmt.Errorf("the name %q has a control character; rename it", path)
		case name == "." || !filepath.IsLocal(name) || filepath.Base(name) != name:
			return fmt.Errorf("the path %q does not stay inside its folder", path)
		}
	}
	return nil
}

// A wire buffers a connection, and turns its failures into Interruptions.
type wire struct {
	in     *bufio.Reader
	out    *bufio.Writer
	buffer []byte
}

type interruptible struct{ conn io.ReadWriter }

func (c interruptible) Read(b []byte) (int, error)  { return interrupted(c.conn.Read(b)) }
func (c interruptible) Write(b []byte) (int, error) { return interrupted(c.conn.Write(b)) }

func interrupted(n int, err error) (int, error) {
	if errors.Is(err, io.EOF) {
		err = errors.New("the other end stopped early")
	}
	if err != nil {
		return n, &Interruption{err}
	}
	return n, nil
}

func newWire(conn io.ReadWriter) wire {
	c := interruptible{conn}
	return wire{bufio.NewReaderSize(c, bufferSize), bufio.NewWriterSize(c, bufferSize), make([]byte, bufferSize)}
}

func (w wire) write(m proto.Message) error {
	_, err := protodelim.MarshalTo(w.out, m)
	return err
}

func (w wire) read(m proto.Message) error {
	err := protodelim.UnmarshalOptions{MaxSize: maxMessage}.UnmarshalFrom(w.in, m)
	if err != nil && !IsInterruption(err) {
		return errProtocol
	}
	return err
}

// copy moves exactly n bytes, and tells moved of each piece.
func (w wire) copy(to io.Writer, from io.Reader, n int64, moved func(int64)) error {
	for n > 0 {
		got, err := from.Read(w.buffer[:min(n, bufferSize)])
		if _, err := to.Write(w.buffer[:got]); err != nil {
			return err
		}
		moved(int64(got))
		if n -= int64(got); err != nil && n > 0 {
			return err
		}
	}
	return nil
}

// IsInterruption reports whether another attempt could resume after err.
func IsInterruption(err error) bool {
	_, ok := errors.AsType[*Interruption](err)
	return ok
}
