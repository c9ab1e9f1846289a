// Package portmap asks the router to forward a UDP port, by PCP, NAT-PMP or
// UPnP, and keeps the mapping alive. It heeds only the gateway that
// [Config.Route] names.
package portmap

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"sync"
	"time"

	"tunneld/internal/base/task"
	"tunneld/internal/machine/underlay"
)

const (
	// lifetime is what we ask for. It bounds how long a mapping outlives a
	// crash, and how long we miss that a router has silently dropped it.
	lifetime = 10 * time.Minute
	// After a failure the wait grows fourfold, from firstRetry to lastRetry.
	firstRetry = 15 * time.Second
	lastRetry  = 30 * time.Minute
	// minPause parts two attempts, whatever the router grants or announces.
	minPause = time.Second
	// minRenewal parts two renewals: RFC 6887, section 11.2.1.
	minRenewal = 4 * time.Second
	// maxStagger keeps a LAN's machines from all answering an announcement at
	// once: RFC 6886, section 3.7.
	maxStagger     = 5 * time.Second
	releaseTimeout = 500 * time.Millisecond
)

// A Route is the machine's default route for IPv4.
type Route struct {
	Gateway netip.Addr
	Local   netip.Addr // our address, as the gateway sees it
}

// Config describes a Mapper. Every field is needed.
type Config struct {
	Network underlay.Network
	// Route returns the zero Route if there is no gateway.
	Route func() Route
	Port  uint16
	// Nonce names a PCP mapping's owner. If it is the same after a crash, the
	// router lets us take the mapping up again.
	Nonce [12]byte
	// Mapped tells of each new outside address, and with zero, of its loss.
	Mapped func(netip.AddrPort)
	Log    *slog.Logger
}

// The reasons for having no mapping that are not a router's refusal.
var (
	ErrNoGateway = errors.New("this machine has no IPv4 gateway")
	ErrNotNeeded = errors.New("this machine has a public address")
	ErrNoAnswer  = errors.New("the router does not answer")
)

// A PrivateError means that another NAT stands beyond the router, so that a
// mapping on it would lead nowhere.
type PrivateError struct{ Outside netip.Addr }

func (e PrivateError) Error() string {
	return fmt.Sprintf("the router's own outside address, %s, is not public", e.Outside)
}

// Status is the outcome of the last attempt. It is zero until one has ended.
type Status struct {
	Gateway  netip.Addr
	Protocol string         // the one that the router answered, if any
	Outside  netip.AddrPort // valid if the port is mapped
	Err      error          // why it is not
}

// A Mapper keeps one port mapped. Its methods are safe for concurrent use.
type Mapper struct {
	config  Config
	cancel  context.CancelFunc
	running sync.WaitGroup
	tried   chan struct{} // closed after the first attempt

	mu     sync.Mutex
	status Status
}

// Start begins to map the port, and returns at once.
func Start(config Config) *Mapper {
	ctx, cancel := context.WithCancel(context.Background())
	m := &Mapper{config: config, cancel: cancel, tried: make(chan struct{})}
	m.running.Go(func() { m.run(ctx) })
	return m
}

// Status waits until the first attempt or ctx has ended.
func (m *Mapper) Status(ctx context.Context) Status {
	task.Wait(ctx, m.tried)
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.status
}

// Close releases the mapping. It waits half a second at most for the router.
func (m *Mapper) Close() {
	m.cancel()
	m.running.Wait()
}

func (m *Mapper) run(ctx context.Context) {
	tried := sync.OnceFunc(func() { close(m.tried) })
	defer tried()
	changes := m.config.Network.Changes(ctx)
	t := leaseKeeper{config: m.config}
	defer t.release(ctx)
	retry := firstRetry
	var held lease
	var expires time.Time // zero unless held is known to be good until then
	for ctx.Err() == nil {
		granted, status := t.attempt(ctx, func() { expires = time.Time{}; m.publish(Status{}) })
		if ctx.Err() != nil {
			return
		}
		// A renewal that goes unanswered leaves the lease to run its course.
		if !errors.Is(status.Err, ErrNoAnswer) || time.Until(expires) < minRenewal {
			held, expires = granted, time.Now().Add(min(granted.life, lifetime))
			m.publish(status)
			tried()
		}
		pause := max(time.Until(expires)/2, minRenewal)
		if held.outside.IsValid() {
			retry = firstRetry
		} else {
			pause, retry = retry, min(4*retry, lastRetry)
		}
		if t.router.rest(ctx, pause, held, changes) {
			expires, retry = time.Time{}, firstRetry
		}
	}
}

// rest waits out a pause, and reports whether news cut it short.
func (r router) rest(ctx context.Context, pause time.Duration, held lease, changes <-chan struct{}) (news bool) {
	void, stop := r.watch(held)
	defer stop()
	due := time.After(pause)
	task.Sleep(ctx, minPause)
	select {
	case <-void:
		return task.Sleep(ctx, rand.N(maxStagger)) //nolint:gosec // no secret
	case <-changes:
		return true
	case <-due:
	case <-ctx.Done():
	}
	return false
}

func (m *Mapper) publish(status Status) {
	m.mu.Lock()
	last := m.status
	m.status = status
	m.mu.Unlock()
	m.config.Log.Debug("port mapping", "protocol", status.Protocol, "outside", status.Outside, "error", status.Err)
	if status.Outside != last.Outside {
		m.config.Mapped(status.Outside)
	}
}
