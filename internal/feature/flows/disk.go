package flows

import (
	"bytes"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"

	"github.com/DeRuina/timberjack"

	"tunneld/internal/feature/doctor"
)

const (
	// The log is maxFiles files of up to fileMegabytes each. The newest is currentFile.
	maxFiles, fileMegabytes = 10, 10
	currentFile             = "flows.jsonl"
	olderFiles              = "flows-*.jsonl" // with a time, by which they sort
)

var newline = []byte("\n")

// A disk appends lines to the log's files.
type disk struct {
	dir     string
	files   *timberjack.Logger
	log     *slog.Logger
	torn    bool                  // the last line is incomplete
	trouble atomic.Pointer[error] // of the last write
}

func openDisk(dir string, log *slog.Logger) *disk {
	d := &disk{dir: dir, log: log, files: &timberjack.Logger{
		Filename: filepath.Join(dir, currentFile), MaxSize: fileMegabytes, MaxBackups: maxFiles - 1, FileMode: 0o600,
	}}
	if file, err := os.Open(d.files.Filename); err == nil {
		defer file.Close()
		for tail, err := range linesBackward(file) {
			d.torn = err != nil || len(tail) > 0
			break
		}
	}
	_ = os.MkdirAll(dir, 0o700) // the write meets the same failure
	d.write(nil)
	return d
}

// write returns how many of the lines were lost.
func (d *disk) write(lines [][]byte) (lost int) {
	var batch []byte
	if d.torn {
		batch = append(batch, '\n')
	}
	for _, line := range lines {
		batch = append(append(batch, line...), '\n')
	}
	n, err := d.files.Write(batch)
	if n > 0 {
		d.torn = batch[n-1] != '\n'
	}
	if err == nil {
		d.trouble.Store(nil)
	} else if d.trouble.Swap(&err) == nil {
		d.log.Warn("cannot write the flow log", "err", err)
	}
	return min(len(lines), bytes.Count(batch[n:], newline))
}

func (d *disk) close() {
	if err := errors.Join(d.files.Sync(), d.files.Close()); err != nil {
		d.log.Warn("cannot finish the flow log", "err", err)
	}
}

func (d *disk) check() []doctor.Finding {
	switch err := d.trouble.Load(); {
	case err == nil:
		return nil
	case errors.Is(*err, syscall.ENOSPC):
		return []doctor.Finding{doctor.Warn(doctor.TopicFlows, "Free some space, and it goes on by itself.",
			"The flow log in %s cannot be written: the disk is full.", d.dir)}
	default:
		return []doctor.Finding{doctor.Warn(doctor.TopicFlows, "Mend that, and it goes on by itself.",
			"The flow log in %s cannot be written: %v.", d.dir, *err)}
	}
}
