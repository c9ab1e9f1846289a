package names

import (
	"context"
	"errors"
	"io"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"tunneld/internal/api"
	"tunneld/internal/feature/doctor"
	"tunneld/internal/machine/dns"
	"tunneld/internal/session/roster"
)

// A Lender lets other machines ask this one, as [resolver.System] describes.
type Lender interface {
	Lend(addr netip.Addr, links []string, answer dns.Answerer) (io.Closer, error)
	WatchBridges(ctx context.Context, found func([]string)) error
}

// Sites are the subnets that this machine routes without NAT.
type Sites interface {
	RoutesSite(*roster.Roster) bool
	// SiteAddr returns the address by which members know a machine in one.
	SiteAddr(onLAN netip.Addr) (netip.Addr, bool)
}

// A Sharer is the session's name server for those behind this machine, who ask it at
// [roster.Roster.NameServer]. Containers get the machine's own answers; guests and sites
// are outsiders, and get fewer. While there are none of them, nothing listens.
type Sharer struct {
	names   *Service
	sites   Sites
	waiting waiting
	serving atomic.Bool // outsiders

	mu                    sync.Mutex
	bridges               []string
	containers, outsiders loan
}

// A loan is one name server, which runs while it is wanted.
type loan struct {
	server io.Closer
	links  []string
	err    error // why it does not run
}

// Share returns a Sharer that is at work.
func Share(s *Service, sites Sites) *Sharer {
	sh := &Sharer{names: s, sites: sites}
	if s.Resolver == nil {
		return sh
	}
	s.Tasks.Go(sh.run)
	s.Tasks.Go(func(ctx context.Context) {
		err := s.Resolver.WatchBridges(ctx, func(bridges []string) {
			sh.mu.Lock()
			defer sh.mu.Unlock()
			sh.bridges = bridges
			sh.updateLocked()
		})
		if err != nil {
			s.Log.Warn("containers will not resolve members' names", "reason", err)
		}
	})
	return sh
}

func (sh *Sharer) run(ctx context.Context) {
	for ctx.Err() == nil {
		_, changed := sh.names.Roster.Watch()
		var retry <-chan time.Time
		if sh.Update(); len(sh.Check(ctx)) > 0 {
			retry = time.After(namesRetry)
		}
		select {
		case <-changed:
		case <-retry:
		case <-ctx.Done():
		}
	}
}

// AnswersAt reports whether outsiders' lookups are answered at addr. It never blocks.
func (sh *Sharer) AnswersAt(addr netip.Addr) bool {
	return sh.serving.Load() && addr == sh.names.Roster.Current().NameServer()
}

// Update catches up with the roster.
func (sh *Sharer) Update() {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	sh.updateLocked()
}

func (sh *Sharer) updateLocked() {
	s := sh.names
	if s.Resolver == nil || s.Tasks.Context().Err() != nil {
		return
	}
	r := s.Roster.Current()
	sh.set(&sh.containers, len(sh.bridges) > 0, sh.bridges, s.answer)
	sh.set(&sh.outsiders, len(r.Guests(s.Roster.Self())) > 0 || sh.sites.RoutesSite(r), nil, sh.answerOutsider)
	sh.serving.Store(sh.outsiders.server != nil)
}

func (sh *Sharer) set(l *loan, wanted bool, links []string, answer dns.Answerer) {
	if wanted && l.server != nil && slices.Equal(links, l.links) {
		return
	}
	if l.err = l.close(); wanted {
		l.links = links
		l.server, l.err = sh.names.Resolver.Lend(sh.names.Roster.Current().NameServer(), links, answer)
	}
}

func (l *loan) close() (err error) {
	if l.server != nil {
		err, l.server = l.server.Close(), nil
	}
	return err
}

// Close stops answering.
func (sh *Sharer) Close() error {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	return errors.Join(sh.containers.close(), sh.outsiders.close())
}

// Check finds who should be answered, and is not.
func (sh *Sharer) Check(context.Context) (findings []doctor.Finding) {
	const fix = "That takes Linux 5.12 or later, with nftables and NAT."
	sh.mu.Lock()
	defer sh.mu.Unlock()
	if err := sh.containers.err; err != nil {
		findings = append(findings, doctor.Warn(doctor.TopicNames, fix, "Containers on this machine cannot look up members' names: %v.", err))
	}
	if err := sh.outsiders.err; err != nil {
		findings = append(findings, doctor.Warn(doctor.TopicNames, fix, "Guests and LANs cannot look up names through this machine: %v.", err))
	}
	return findings
}

// Report repeats the findings of Check.
func (sh *Sharer) Report(ctx context.Context, report *api.Status) {
	report.Notices = append(report.Notices, doctor.Notices(sh.Check(ctx))...)
}
