package node

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/dns"
	"tunneld/internal/resolver"
	"tunneld/internal/settings"
)

const (
	// namesPatience is how long a command waits for the machine's resolver. The
	// work goes on after that.
	namesPatience = 250 * time.Millisecond
	namesRetry    = 30 * time.Second
)

// A Resolver is the machine's, as [resolver.System] describes.
type Resolver interface {
	Apply(context.Context, resolver.Plan) error
	Restore() error
	Watch(ctx context.Context, changed func()) error
	Forward(context.Context, *dns.Msg) (*dns.Msg, error)
	AskSiblings(context.Context, *dns.Msg) *dns.Msg
}

// names makes members' names resolve on this machine.
type names struct {
	*core
	local, viaExit dns.Answerer // for foreign names
	lookups        allowance    // that members have relayed through this exit node
	stale          bell
	flush          chan chan struct{}
	trouble        atomic.Pointer[error]
}

func (n *Node) startNames() {
	if n.Resolver == nil {
		return
	}
	n.names = &names{
		core: n.core, stale: newBell(), flush: make(chan chan struct{}),
		local:   dns.Bounded(n.Resolver.Forward),
		viaExit: dns.Bounded(n.askExit),
	}
	n.transport.mux.Handle(lookupHeader, n.serveLookup)
	n.reporters = append(n.reporters, n.names.report)
	n.onClose(n.Resolver.Restore)
	n.tasks.start(n.names.run)
	n.tasks.start(func(ctx context.Context) {
		if err := n.Resolver.Watch(ctx, n.names.stale.ring); err != nil {
			n.Log.Warn("names will stop working if another program rewrites resolv.conf", "reason", err)
		}
	})
	n.awaitNames()
}

// awaitNames gives the machine's resolver a moment to catch up with the node.
func (n *Node) awaitNames() {
	if n.names == nil {
		return
	}
	ctx, cancel := context.WithTimeout(n.tasks.ctx, namesPatience)
	defer cancel()
	done := make(chan struct{})
	select {
	case n.names.flush <- done:
	case <-ctx.Done():
	}
	select {
	case <-done:
	case <-ctx.Done():
	}
}

func (s *names) run(ctx context.Context) {
	for done := make(chan struct{}); ; {
		exit, exitChanged := s.exit.watch()
		var retry <-chan time.Time
		err := s.apply(ctx, exit != identity.ID{})
		if last := s.trouble.Swap(&err); err != nil && ctx.Err() == nil {
			if retry = time.After(namesRetry); last == nil || *last == nil {
				s.Log.Warn("cannot set up names", "reason", err)
			}
		}
		close(done)
		select {
		case <-ctx.Done():
			return
		case done = <-s.flush:
			continue
		case <-s.stale:
		case <-exitChanged:
		case <-retry:
		}
		done = make(chan struct{})
	}
}

func (s *names) apply(ctx context.Context, exclusive bool) error {
	r := s.ledger.current()
	self, member := r.Member(s.self)
	if !member || !s.enabled(settings.DNS) {
		return s.Resolver.Restore()
	}
	return s.Resolver.Apply(ctx, resolver.Plan{
		Addr: self.IPv4, ReverseZones: dns.ReverseZones(r), Exclusive: exclusive, Answer: s.answer,
	})
}

func (s *names) answer(ctx context.Context, query *dns.Msg) (*dns.Msg, error) {
	own := dns.Lookup(s.ledger.current(), query)
	if own != nil && !dns.Unknown(own) {
		return own, nil
	}
	if dns.MayNameMember(query) {
		if theirs := s.Resolver.AskSiblings(ctx, query); theirs != nil {
			return theirs, nil
		}
	}
	if own != nil {
		return own, nil
	}
	return s.forward(ctx, query)
}

// forward resolves a foreign name. With an exit node chosen it asks nobody else,
// whatever has become of that node.
func (s *names) forward(ctx context.Context, query *dns.Msg) (*dns.Msg, error) {
	if !s.hasExit() {
		return s.local(ctx, query)
	}
	return s.viaExit(ctx, query)
}

func (s *names) report(_ context.Context, status *api.Status) {
	err := s.trouble.Load()
	failed := err != nil && *err != nil
	switch {
	case failed && s.enabled(settings.DNS):
		status.Notices = append(status.Notices, fmt.Sprintf(
			"Members' names do not resolve on this machine: %v. Use their addresses; `tunneld set --dns=false` stops the attempts.", *err))
	case failed:
		status.Notices = append(status.Notices, fmt.Sprintf("The resolver is not yet as it was: %v.", *err))
	}
	if (failed || !s.enabled(settings.DNS)) && s.hasExit() {
		status.Notices = append(status.Notices, "Lookups do not go through the exit node, and this network's name server may see them.")
	}
}

func (s *names) hasExit() bool { return s.exit.current() != identity.ID{} }
