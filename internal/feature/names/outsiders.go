package names

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"tunneld/internal/base/quota"
	"tunneld/internal/machine/dns"
	"tunneld/internal/session/roster"
	"tunneld/policy"
)

// maxOutsiderLookups keeps one guest or LAN machine to half of the maxLookups that they share.
const maxOutsiderLookups = maxLookups / 2

var errOutsidersBusy = errors.New("too many queries of guests and LANs are waiting")

// waiting counts queries by outsider, and all of them under the zero Addr.
type waiting struct{ quota.Counts[netip.Addr] }

func (w *waiting) take(asker netip.Addr) bool {
	if !w.Take(asker, maxOutsiderLookups) {
		return false
	}
	room := w.Take(netip.Addr{}, maxLookups)
	if !room {
		w.Give(asker)
	}
	return room
}

func (w *waiting) give(asker netip.Addr) {
	w.Give(asker)
	w.Give(netip.Addr{})
}

// An outsider is a guest of this machine, or a machine in a site that it routes.
type outsider struct {
	live
	rules *policy.Rules
	addr  netip.Addr // as members know it
	guest bool
}

func (sh *Sharer) identify(from netip.Addr) (o outsider, known bool) {
	s := sh.names
	o = outsider{live: s.live(), rules: s.Rules(), addr: from}
	if m, ok := o.Roster.ByAddr(from); ok {
		o.guest = true
		return o, m.Guest != nil && m.Guest.Gateway == s.Roster.Self() && o.Active(m.ID, time.Now())
	}
	o.addr, known = sh.sites.SiteAddr(from)
	return o, known && o.Active(s.Roster.Self(), time.Now())
}

// answerOutsider refuses strangers, and tells nothing of the machine's other sessions.
func (sh *Sharer) answerOutsider(ctx context.Context, query *dns.Msg) (*dns.Msg, error) {
	o, known := sh.identify(dns.Asker(ctx))
	if !known {
		return dns.Refuse(query), nil
	}
	if reply := dns.AnswerProbe(query); reply != nil {
		return reply, nil
	}
	if !sh.waiting.take(o.addr) {
		return nil, errOutsidersBusy
	}
	defer sh.waiting.give(o.addr)

	foreign := func(ctx context.Context, query *dns.Msg) (*dns.Msg, error) {
		if domain := o.ForwardOf(dns.Name(query)); domain != "" && !o.mayAsk(domain) {
			return dns.Refuse(query), nil
		}
		return sh.names.answerForeign(ctx, query)
	}
	if own := sh.names.ipv6.Lookup(ctx, o, query); own != nil {
		return dns.Complete(ctx, query, own, foreign)
	}
	// A WireGuard app sends all its lookups here, but a LAN has a server of its own for the rest.
	if !o.guest && o.ForwardOf(dns.Name(query)) == "" {
		return dns.Refuse(query), nil
	}
	return foreign(ctx, query)
}

// mayAsk reports whether the policy would let the outsider ask a server of a forward itself.
func (o outsider) mayAsk(domain string) bool {
	return slices.ContainsFunc(o.Forwards()[domain], func(server roster.Target) bool {
		m, _ := o.ByName(server.Name)
		service, err := policy.ParseService(fmt.Sprint("udp:", cmp.Or(server.Port, dns.Port)))
		return err == nil && o.rules.Judge(o.addr, cmp.Or(server.Addr, m.IPv4), service).Allowed
	})
}

// knows reports whether the policy lets either reach the other.
func (o outsider) knows(m roster.Member) bool {
	return m.IPv4 == o.addr || o.rules.Leads(o.addr, m.IPv4) || o.rules.Leads(m.IPv4, o.addr)
}

// Meaning leaves out the members that the outsider does not know. A name of only such does not exist.
func (o outsider) Meaning(name string) (roster.Meaning, bool) {
	meaning, exists := o.live.Meaning(name)
	if meaning.IsZero() {
		return meaning, exists
	}
	meaning.Members = slices.DeleteFunc(meaning.Members, func(m roster.Member) bool { return !o.knows(m) })
	return meaning, !meaning.IsZero()
}

// ByAddr finds only the members that the outsider knows.
func (o outsider) ByAddr(addr netip.Addr) (roster.Member, bool) {
	m, ok := o.Roster.ByAddr(addr)
	return m, ok && o.knows(m)
}
