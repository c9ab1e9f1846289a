package flows

import (
	"encoding/json"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"tunneld/internal/api"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/mux"
	"tunneld/policy"
)

const (
	// maxQueued is how many records may wait to be written, and maxBatch how many are at once.
	maxQueued, maxBatch = 16384, 256
	// Denials are paced, since they cost their sender nothing and would crowd out the rest.
	denialRate, denialBurst = 100, 1000
	// A denial is not recorded again for denialMemory, unless maxDenials others come first.
	denialMemory, maxDenials = time.Minute, 4096
)

// A record is one line of the log: a flow as it began or ended, or a count of records
// that are missing before it.
type record struct {
	Seq uint64 `json:"seq"` // rises from line to line
	*api.Flow
	Skipped   uint64    `json:"skipped,omitempty"`
	SkippedAt time.Time `json:"skipped_at,omitzero"`
}

// An entry is a flow that has begun. After that, only the recorder's goroutine touches it.
type entry struct {
	flow   policy.Flow
	began  time.Time
	roster *roster.Roster // as of then; nil once shown is filled in
	shown  api.Flow
}

// An event is the beginning of an entry or, if it has a time, the end.
type event struct {
	*entry
	ended          time.Time
	sent, received uint64
}

// A recorder takes events from the path of packets, which never waits for it.
type recorder struct {
	roster     ledger.View
	events     chan event
	quit, done chan struct{}
	disk       *disk      // may be nil
	journal    *journaler // may be nil
	skipped    atomic.Uint64

	// These are run's.
	seq      uint64
	admitted uint64 // how much of skipped the log tells of

	mu      sync.Mutex
	denied  map[policy.Flow]time.Time
	denials *rate.Limiter
	streams map[*mux.Stream]func() // each records the end
}

func newRecorder(cfg Config, outputs Outputs) *recorder {
	r := &recorder{
		roster: cfg.Roster, events: make(chan event, maxQueued), quit: make(chan struct{}), done: make(chan struct{}),
		seq:    uint64(time.Now().UnixMicro()), // so that it rises even if the files were deleted
		denied: map[policy.Flow]time.Time{}, denials: rate.NewLimiter(denialRate, denialBurst), streams: map[*mux.Stream]func(){},
	}
	if outputs.Disk {
		r.disk, r.seq = openDisk(cfg.Dir, cfg.Log), max(r.seq, lastSeq(cfg.Dir))
	}
	if outputs.Journal {
		r.journal = startJournaler()
	}
	return r
}

// begin is a policy.Watcher.
func (r *recorder) begin(flow policy.Flow) (ended func(sent, received uint64)) {
	now := time.Now()
	if !flow.Verdict.Allowed && !r.takeDenial(flow, now) {
		return nil
	}
	e := &entry{flow: flow, began: now, roster: r.roster.Current()}
	r.enqueue(event{entry: e})
	if !flow.Verdict.Allowed {
		return nil
	}
	return func(sent, received uint64) { r.enqueue(event{e, time.Now(), sent, received}) }
}

func (r *recorder) takeDenial(flow policy.Flow, now time.Time) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if last, seen := r.denied[flow]; seen && now.Sub(last) < denialMemory {
		return false
	}
	if len(r.denied) == maxDenials {
		clear(r.denied)
	}
	r.denied[flow] = now
	if !r.denials.AllowN(now, 1) {
		r.skipped.Add(1)
		return false
	}
	return true
}

func (r *recorder) beginStream(flow policy.Flow, s *mux.Stream, ours bool) {
	ended := r.begin(flow)
	if ended == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.streams[s] = func() {
		if read, written := s.Bytes(); ours {
			ended(written, read)
		} else {
			ended(read, written)
		}
		delete(r.streams, s)
	}
	s.AfterClose(func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if end := r.streams[s]; end != nil {
			end()
		}
	})
}

func (r *recorder) enqueue(e event) {
	select {
	case r.events <- e:
	default:
		r.skipped.Add(1)
	}
}

// stop ends the streams' flows, and returns when run has written what was waiting.
func (r *recorder) stop() {
	r.mu.Lock()
	for _, end := range r.streams {
		end()
	}
	r.mu.Unlock()
	close(r.quit)
	<-r.done
}

func (r *recorder) run() {
	defer close(r.done)
	for {
		select {
		case e := <-r.events:
			r.write(r.fill([][]byte{r.encodeEvent(e)}))
		case <-r.quit:
			for len(r.events) > 0 {
				r.write(r.fill(nil))
			}
			r.write(nil)
			if r.disk != nil {
				r.disk.close()
			}
			if r.journal != nil {
				r.journal.close()
			}
			return
		}
	}
}

// fill adds to lines those of the events that are waiting.
func (r *recorder) fill(lines [][]byte) [][]byte {
	for len(lines) < maxBatch && len(r.events) > 0 {
		lines = append(lines, r.encodeEvent(<-r.events))
	}
	return lines
}

// write also puts on record how many have been skipped since it last did.
func (r *recorder) write(lines [][]byte) {
	if r.disk != nil && len(lines) > 0 {
		r.skipped.Add(uint64(r.disk.write(lines)))
	}
	if missing := r.skipped.Load() - r.admitted; missing > 0 {
		gap := r.encode(record{Skipped: missing, SkippedAt: time.Now().UTC()})
		if r.disk == nil || r.disk.write([][]byte{gap}) == 0 {
			lines, r.admitted = append(lines, gap), r.admitted+missing
		}
	}
	if r.journal != nil {
		r.journal.send(lines)
	}
}

func (r *recorder) encodeEvent(e event) []byte {
	if e.roster != nil {
		e.shown, e.roster = e.describe(r.seq+1), nil
	}
	e.shown.Ended, e.shown.Sent, e.shown.Received = e.ended.UTC(), e.sent, e.received
	return r.encode(record{Flow: &e.shown})
}

func (r *recorder) encode(line record) []byte {
	r.seq++
	line.Seq = r.seq
	data, _ := json.Marshal(line) // of plain fields
	return data
}

func (e *entry) describe(id uint64) api.Flow {
	f := api.Flow{
		ID: id, Time: e.began.UTC(), FromAddress: e.flow.From.Addr(), FromPort: e.flow.From.Port(), ToAddress: e.flow.To.Addr(),
		Port: e.flow.Service.String(), Verdict: api.FlowDenied, Rule: e.flow.Verdict.Rule, Line: e.flow.Verdict.Line,
	}
	if e.flow.Verdict.Allowed {
		f.Verdict = api.FlowAllowed
	}
	f.From, f.FromUser = who(e.roster, f.FromAddress)
	f.To, f.ToUser = who(e.roster, f.ToAddress)
	return f
}

func who(r *roster.Roster, addr netip.Addr) (name, user string) {
	if m, ok := r.ByAddr(addr); ok {
		return m.Name, m.Person.User
	}
	return addr.String(), ""
}
