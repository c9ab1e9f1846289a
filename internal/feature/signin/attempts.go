package signin

import (
	"context"
	"crypto/rand"
	"errors"
	"net/netip"
	"net/url"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"tunneld/identity"
	"tunneld/internal/base/quota"
	"tunneld/internal/base/task"
	"tunneld/internal/feature/signin/provider"
	"tunneld/internal/session/join"
)

const (
	// Anyone may hold the invite, so these bound the attempts of those who are no members.
	maxAttempts  = 1024
	attemptBurst = 64
	attemptPace  = rate.Limit(2)
	// A member has one attempt at a time, and a pace of its own.
	renewalBurst = 8
	renewalPace  = rate.Limit(0.1)

	maxRedirect = 256
	// attemptLife is the longest that a person may take.
	attemptLife = 10 * time.Minute
	// stepWait is how long one step waits for the outcome, well within a join stream's time.
	stepWait = 20 * time.Second
	// abandonAfter ends an attempt by a code after which its machine has stopped asking.
	abandonAfter = time.Minute
)

const (
	errBusy        = join.Unable("the admin has too many sign-ins under way; try again in a few minutes")
	errNoAttempt   = join.Denied("the sign-in took too long, was begun on another machine, or the admin has restarted; run the command again")
	errBadRedirect = join.Denied("a sign-in by browser must end at an http address on this machine's loopback")
)

// attempts are the sign-ins under way, each under the key of the machine that began it.
// No other machine can finish one, or learn its outcome.
type attempts struct {
	tasks     *task.Group
	strangers *rate.Limiter
	members   quota.Rates[identity.ID]

	mu   sync.Mutex
	open map[identity.ID]*attempt
}

type attempt struct {
	prompt join.Prompt
	cancel context.CancelFunc
	idle   *time.Timer // calls cancel
	code   chan string // from the redirect

	done chan struct{} // closed once the rest is set
	who  provider.Identity
	err  error
}

func newAttempts(tasks *task.Group) *attempts {
	return &attempts{tasks: tasks, strangers: rate.NewLimiter(attemptPace, attemptBurst), open: make(map[identity.ID]*attempt)}
}

// allow comes before anything is asked of the provider.
func (as *attempts) allow(machine identity.ID, member bool) bool {
	if member {
		return as.members.Allow(machine, renewalPace, renewalBurst)
	}
	as.mu.Lock()
	defer as.mu.Unlock()
	return len(as.open) < maxAttempts && as.strangers.Allow()
}

// begin replaces the machine's attempt.
func (as *attempts) begin(ctx context.Context, p *provider.Provider, machine identity.ID, step join.SignIn) (*join.Prompt, error) {
	a := &attempt{code: make(chan string, 1), done: make(chan struct{})}
	a.prompt.Expires = time.Now().Add(attemptLife)
	finish, patience, err := a.start(ctx, p, machine, step)
	if err != nil {
		return nil, err
	}
	ctx, a.cancel = context.WithDeadline(as.tasks.Context(), a.prompt.Expires)
	a.idle = time.AfterFunc(patience, a.cancel)
	as.mu.Lock()
	defer as.mu.Unlock()
	if old := as.open[machine]; old != nil {
		old.cancel()
	}
	as.open[machine] = a
	as.tasks.Go(func(context.Context) {
		defer a.idle.Stop()
		if a.who, a.err = finish(ctx); a.err != nil && ctx.Err() != nil {
			a.err = errNoAttempt
		}
		close(a.done)
		<-ctx.Done()
		as.mu.Lock()
		defer as.mu.Unlock()
		if as.open[machine] == a {
			delete(as.open, machine)
		}
	})
	return &a.prompt, nil
}

// A finisher waits for the person.
type finisher func(context.Context) (provider.Identity, error)

// start chooses a flow, and says how long its machine may be silent.
func (a *attempt) start(ctx context.Context, p *provider.Provider, machine identity.ID, step join.SignIn) (finisher, time.Duration, error) {
	if p.HasDevice() && (step.NoBrowser || step.Redirect == "") {
		device, err := p.BeginDevice(ctx, machine[:])
		if err == nil {
			a.prompt.Attempt, a.prompt.Link, a.prompt.Code = rand.Text(), device.URL, device.Code
			a.prompt.Expires = slices.MinFunc([]time.Time{a.prompt.Expires, device.Expires}, time.Time.Compare)
			return device.Wait, abandonAfter, nil
		}
		// A provider that has the flow may withhold it from this client.
		if !errors.Is(err, provider.ErrMisconfigured) || step.Redirect == "" {
			return nil, 0, err
		}
	}
	if !onLoopback(step.Redirect) {
		return nil, 0, errBadRedirect
	}
	browser := p.BeginBrowser(machine[:], step.Redirect)
	a.prompt.Attempt, a.prompt.Link = browser.State, browser.URL
	return func(ctx context.Context) (provider.Identity, error) {
		select {
		case code := <-a.code:
			return browser.Finish(ctx, code)
		case <-ctx.Done():
			return provider.Identity{}, ctx.Err()
		}
	}, attemptLife, nil
}

func onLoopback(redirect string) bool {
	u, err := url.Parse(redirect)
	if err != nil || len(redirect) > maxRedirect || u.Scheme != "http" || u.User != nil {
		return false
	}
	addr, _ := netip.ParseAddr(u.Hostname())
	return addr.IsLoopback() || u.Hostname() == "localhost"
}

// await returns who signed in, once, or else a [join.Prompt] to ask again.
func (as *attempts) await(ctx context.Context, machine identity.ID, step join.SignIn) (provider.Identity, error) {
	as.mu.Lock()
	a := as.open[machine]
	as.mu.Unlock()
	if a == nil || a.prompt.Attempt != step.Attempt {
		return provider.Identity{}, errNoAttempt
	}
	if a.prompt.Code != "" {
		a.idle.Reset(abandonAfter)
	}
	if step.Code != "" {
		select {
		case a.code <- step.Code:
		default: // a step was repeated
		}
	}
	ctx, cancel := context.WithTimeout(ctx, stepWait)
	defer cancel()
	if !task.Wait(ctx, a.done) {
		return provider.Identity{}, &a.prompt
	}
	as.mu.Lock()
	defer as.mu.Unlock()
	if as.open[machine] != a {
		return provider.Identity{}, errNoAttempt
	}
	delete(as.open, machine)
	a.cancel()
	return a.who, a.err
}
