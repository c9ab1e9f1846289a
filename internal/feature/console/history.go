package console

import (
	"context"
	"sync"
	"time"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/base/task"
)

const (
	sampleGap  = 5 * time.Second
	maxSamples = 60
	// historySpan is also how long sampling outlasts the last visit.
	historySpan = maxSamples * sampleGap
)

// A history is the recent traffic of the peers in use. It is kept only while the console is.
type history struct {
	mu      sync.Mutex
	visited time.Time // zero while nothing is sampled
	samples map[identity.ID][]sample
}

type sample struct {
	at    time.Time
	bytes uint64 // so far, both ways
	rtt   float64
}

// keep has samples taken for a while from now.
func (h *history) keep(c *Console) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.visited.IsZero() {
		c.tasks.Go(func(ctx context.Context) {
			for going := true; going; going = task.Sleep(ctx, sampleGap) && h.wanted() {
				status, _ := api.GetStatus.Call(ctx, api.Client{Socket: c.cfg.Socket}, api.None{}) // a failure leaves no peers
				h.add(status.Peers)
			}
		})
	}
	h.visited = time.Now()
}

func (h *history) wanted() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if time.Since(h.visited) > historySpan {
		h.visited, h.samples = time.Time{}, nil
	}
	return !h.visited.IsZero()
}

func inUse(p api.Peer) bool {
	return p.Path == api.PathDirect || p.Path == api.PathRelay || p.Path == api.PathUnreachable
}

func (h *history) add(peers []api.Peer) {
	h.mu.Lock()
	defer h.mu.Unlock()
	next := map[identity.ID][]sample{}
	for _, p := range peers {
		if old := h.samples[p.ID]; inUse(p) {
			next[p.ID] = append(old[max(len(old)+1-maxSamples, 0):], sample{time.Now(), p.RxBytes + p.TxBytes, p.RTTms})
		}
	}
	h.samples = next
}

// of returns a peer's bytes a second and its round trips, the oldest first.
func (h *history) of(id identity.ID) (rates, rtts []float64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	samples := h.samples[id]
	for i, s := range samples {
		if rtts = append(rtts, s.rtt); i > 0 {
			last := samples[i-1]
			rates = append(rates, float64(s.bytes-min(last.bytes, s.bytes))/s.at.Sub(last.at).Seconds())
		}
	}
	return rates, rtts
}
