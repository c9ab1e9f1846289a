package flows

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"iter"
	"math"
	"os"
	"path/filepath"
	"slices"
)

// readSize is how much of a file is read at once. No record comes near it.
const readSize = 64 << 10

// records yields the log from its newest record to its oldest, and passes over what is
// none, such as a line that a full disk cut short. The log may be written meanwhile.
func records(dir string) iter.Seq2[record, error] {
	return func(yield func(record, error) bool) {
		// A file that is rotated meanwhile is read twice, and so never missed.
		below := uint64(math.MaxUint64)
		if !readFile(filepath.Join(dir, currentFile), &below, yield) {
			return
		}
		older, _ := fs.Glob(os.DirFS(dir), olderFiles) // fails only for a bad pattern
		for _, name := range slices.Backward(older) {
			if !readFile(filepath.Join(dir, name), &below, yield) {
				return
			}
		}
	}
}

// readFile yields the records that are numbered under below, and then lowers that.
func readFile(path string, below *uint64, yield func(record, error) bool) (more bool) {
	file, err := os.Open(path)
	if err != nil {
		return errors.Is(err, fs.ErrNotExist) || yield(record{}, err)
	}
	defer file.Close()
	limit := *below
	for line, err := range linesBackward(file) {
		if err != nil {
			return yield(record{}, err)
		}
		var r record
		if json.Unmarshal(line, &r) != nil || r.Seq == 0 || r.Seq >= limit {
			continue
		}
		if *below = r.Seq; !yield(r, nil) {
			return false
		}
	}
	return true
}

// linesBackward yields first what follows the last newline, which is usually nothing.
func linesBackward(file *os.File) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		end, err := file.Seek(0, io.SeekEnd)
		var rest []byte
		for end > 0 && err == nil {
			chunk := make([]byte, min(end, readSize))
			end -= int64(len(chunk))
			if _, err = file.ReadAt(chunk, end); err != nil {
				break
			}
			lines := bytes.Split(append(chunk, rest[:min(len(rest), readSize)]...), newline)
			for _, line := range slices.Backward(lines[1:]) {
				if !yield(line, nil) {
					return
				}
			}
			rest = lines[0]
		}
		yield(rest, err)
	}
}

// lastSeq returns 0 if the log is empty, or cannot be read.
func lastSeq(dir string) uint64 {
	for r, err := range records(dir) {
		if err == nil {
			return r.Seq
		}
	}
	return 0
}
