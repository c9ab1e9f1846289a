package dns

import (
	"context"
	"net/netip"
	"sync"
	"time"

	wire "github.com/miekg/dns"

	"tunneld/identity"
	"tunneld/internal/session/roster"
)

const (
	// pollPatience ends before the most impatient C library gives up, at 1 s.
	pollPatience = 800 * time.Millisecond
	// pollRest is how long an outcome stands before the member is asked again.
	pollRest = time.Second
)

// A Poll keeps programs, which prefer IPv6, from an address at which they would
// hang. It asks a member when its AAAA record is wanted: the answer changes with
// a sysctl, whether or not the host is there to write it in the roster.
type Poll struct {
	// Ask reports whether IPv6 works between this machine and a member.
	Ask func(context.Context, roster.Member) (bool, error)

	members sync.Map // of identity.ID to *pollAnswer
}

type pollAnswer struct {
	sync.Mutex
	at           time.Time
	works, heard bool
}

// Lookup is [Lookup] without the IPv6 addresses that are of no use.
func (p *Poll) Lookup(ctx context.Context, members Members, query *Msg) *Msg {
	if kind := query.Question[0].Qtype; kind == wire.TypeAAAA || kind == wire.TypeANY {
		members = filteredMembers{members, func(m roster.Member) bool { return p.works(ctx, m) }}
	}
	return Lookup(members, query)
}

// works goes by a member's last word. One that has never given any keeps its
// address if it is plainly off, but not if it may only be slow.
func (p *Poll) works(ctx context.Context, m roster.Member) bool {
	last := p.about(m.ID)
	last.Lock()
	defer last.Unlock()
	if time.Since(last.at) < pollRest {
		return last.works
	}
	ctx, cancel := context.WithTimeout(ctx, pollPatience)
	defer cancel()
	if works, err := p.Ask(ctx, m); err == nil {
		last.works, last.heard = works, true
	} else if !last.heard {
		last.works = ctx.Err() == nil
	}
	last.at = time.Now()
	return last.works
}

func (p *Poll) about(id identity.ID) *pollAnswer {
	entry, _ := p.members.LoadOrStore(id, new(pollAnswer))
	return entry.(*pollAnswer)
}

type filteredMembers struct {
	Members
	keepsIPv6 func(roster.Member) bool
}

func (s filteredMembers) Meaning(name string) (roster.Meaning, bool) {
	meaning, exists := s.Members.Meaning(name)
	var asking sync.WaitGroup
	for i, m := range meaning.Members {
		asking.Go(func() {
			if !s.keepsIPv6(m) {
				meaning.Members[i].IPv6 = netip.Addr{}
			}
		})
	}
	asking.Wait()
	return meaning, exists
}
