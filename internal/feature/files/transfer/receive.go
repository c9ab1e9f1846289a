package transfer

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"

	"tunneld/internal/wire/pb"
)

type receiver struct {
	listing
	wire
	stage    *stage
	progress func(Totals)
	kept     map[int]keptPart
}

type keptPart struct {
	size int64
	sum  hash.Hash
}

// Receive takes one attempt at a transfer into dir. Whatever goes wrong, what has
// arrived stays in a hidden folder for the same sender's next attempt. Unless
// the error is an Interruption, the sender has been told of it.
func Receive(conn io.ReadWriter, dir *os.Root, sender string, progress func(Totals)) (Totals, error) {
	r := &receiver{wire: newWire(conn), progress: progress, kept: map[int]keptPart{}}
	err := r.receive(dir, sender)
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		err = errors.New("disk full: make room for the rest, then receive and send again to resume")
	}
	verdict := &pb.FileReceipt{Body: &pb.FileReceipt_Stored{Stored: true}}
	if err != nil {
		verdict.Body = &pb.FileReceipt_Failure{Failure: strings.ToValidUTF8(fmt.Sprintf("%.400s", err), "?")}
	}
	if !IsInterruption(err) && r.write(verdict) == nil {
		_ = r.out.Flush() // the verdict holds even if the sender has gone
	}
	return r.Totals, err
}

func (r *receiver) receive(dir *os.Root, sender string) (err error) {
	if err := r.readOffer(); err != nil {
		return err
	}
	if err := checkFree(dir, r.Names); err != nil {
		return err
	}
	if r.stage, err = openStage(dir, sender, r.Names); err != nil {
		return err
	}
	defer r.stage.close()
	if err := r.eachFile(r.reportKept); err != nil {
		return err
	}
	if err := errors.Join(r.write(&pb.FileReceipt{Body: &pb.FileReceipt_Ready{Ready: true}}), r.out.Flush()); err != nil {
		return err
	}
	if err := r.eachFile(r.receiveFile); err != nil {
		return err
	}
	return r.stage.publish(&r.listing)
}

func (r *receiver) readOffer() error {
	var offer pb.FileOffer
	if err := r.read(&offer); err != nil {
		return err
	}
	if offer.GetEntries() == 0 || offer.GetEntries() > MaxEntries {
		return fmt.Errorf("a transfer has from 1 to %d files and folders", MaxEntries)
	}
	for range offer.GetEntries() {
		e := new(pb.FileEntry)
		if err := r.read(e); err != nil {
			return err
		}
		e.ProtoReflect().SetUnknown(nil)
		if err := r.add(e); err != nil {
			return err
		}
	}
	return nil
}

func (r *receiver) eachFile(f func(int, *pb.FileEntry) error) error {
	for i, e := range r.entries {
		if e.GetKind() == pb.FileEntry_FILE {
			if err := f(i, e); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *receiver) reportKept(i int, e *pb.FileEntry) error {
	f, err := r.stage.root.Open(partName(e))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer f.Close()
	part := keptPart{sum: sha256.New()}
	if part.size, err = io.CopyBuffer(part.sum, io.LimitReader(f, e.GetSize()), r.buffer); err != nil {
		return err
	}
	r.kept[i] = part
	mark := &pb.FileMark{Entry: uint32(i), Offset: part.size, Sum: part.sum.Sum(nil)}
	return r.write(&pb.FileReceipt{Body: &pb.FileReceipt_Kept{Kept: mark}})
}

func (r *receiver) receiveFile(i int, e *pb.FileEntry) error {
	var mark pb.FileMark
	if err := r.read(&mark); err != nil {
		return err
	}
	part, resumed := r.kept[i]
	if mark.GetOffset() == 0 {
		part = keptPart{0, sha256.New()}
	}
	if int(mark.GetEntry()) != i || mark.GetOffset() != part.size {
		return errProtocol
	}
	f, err := r.stage.root.OpenFile(partName(e), os.O_WRONLY|os.O_CREATE, modeOf(e)|0o600)
	if err != nil {
		return err
	}
	defer f.Close()
	if resumed {
		if err := f.Truncate(part.size); err != nil {
			return err
		}
	}
	r.Resumed += part.size
	r.moved(part.size)
	to := &partWriter{file: f, offset: part.size, flushed: part.size}
	if err := r.copy(io.MultiWriter(to, part.sum), r.in, e.GetSize()-part.size, r.moved); err != nil {
		return err
	}
	if err := r.read(&mark); err != nil {
		return err
	}
	if !bytes.Equal(mark.GetSum(), part.sum.Sum(nil)) {
		return fmt.Errorf("the checksum of %q does not match; send it again", e.GetPath())
	}
	if r.Files <= maxSingleSyncs {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}

// flushEvery is how many bytes of a part go to the disk at a time.
const flushEvery = 8 << 20

// A partWriter keeps the disk busy while a part arrives, which leaves little for the
// Sync at its end.
type partWriter struct {
	file            *os.File
	offset, flushed int64
}

func (w *partWriter) Write(b []byte) (int, error) {
	n, err := w.file.WriteAt(b, w.offset)
	if w.offset += int64(n); w.offset-w.flushed >= flushEvery {
		startFlush(w.file, w.flushed, w.offset-w.flushed)
		w.flushed = w.offset
	}
	return n, err
}

func (r *receiver) moved(n int64) {
	r.Done += n
	r.progress(r.Totals)
}
