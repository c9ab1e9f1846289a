package flows

import (
	"sync/atomic"
	"time"

	"github.com/coreos/go-systemd/v22/journal"

	"tunneld/internal/feature/doctor"
)

const (
	journalTag = "tunneld-flows"
	// journalPatience is how long closing waits for a journal that takes nothing.
	journalPatience = time.Second
)

// A journaler sends lines to systemd's journal. It has a queue of its own, so that
// a stalled journal costs the disk no record.
type journaler struct {
	lines   chan []byte
	done    chan struct{}
	absent  atomic.Bool
	skipped atomic.Uint64
}

func startJournaler() *journaler {
	j := &journaler{lines: make(chan []byte, maxQueued), done: make(chan struct{})}
	j.absent.Store(!journal.Enabled())
	go func() {
		defer close(j.done)
		for line := range j.lines {
			err := journal.Send(string(line), journal.PriInfo, map[string]string{"SYSLOG_IDENTIFIER": journalTag})
			if j.absent.Store(err != nil); err != nil {
				j.skipped.Add(1)
			}
		}
	}()
	return j
}

func (j *journaler) send(lines [][]byte) {
	for _, line := range lines {
		select {
		case j.lines <- line:
		default:
			j.skipped.Add(1)
		}
	}
}

func (j *journaler) close() {
	close(j.lines)
	select {
	case <-j.done:
	case <-time.After(journalPatience):
	}
}

func (j *journaler) check() (findings []doctor.Finding) {
	if j.absent.Load() {
		findings = append(findings, doctor.Warn(doctor.TopicFlows, "Start systemd-journald, or run `tunneld set --flow-journal=false`.",
			"Flows cannot go to the journal, which does not answer."))
	}
	if skipped := j.skipped.Load(); skipped > 0 {
		findings = append(findings, doctor.Warn(doctor.TopicFlows, "To count afresh, turn `--flow-journal` off and on.",
			"The journal has missed %d of the records of flows.", skipped))
	}
	return findings
}
