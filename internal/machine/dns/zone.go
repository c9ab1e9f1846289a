// Package dns answers for a session's members and records, and passes other
// questions on. It changes nothing on the machine; package resolver does that.
package dns

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"

	wire "github.com/miekg/dns"

	"tunneld/internal/session/roster"
)

// ErrUnknownName is the error of a name that has no address.
var ErrUnknownName = errors.New("unknown name")

const (
	// Lifetimes in seconds. They are short because an answer costs nothing, and
	// a member who has just joined should not stay unknown.
	ttl         = 5
	negativeTTL = 1
)

// A Msg is a query or a reply. Every query in this package has one question.
type Msg = wire.Msg

// Members is the part of a roster that names come from.
type Members interface {
	Domain() string
	Meaning(name string) (roster.Meaning, bool)
	ByAddr(netip.Addr) (roster.Member, bool)
	Range4() netip.Prefix
	Range6() netip.Prefix
}

// Lookup answers a query from the roster. It returns nil if the name is not the
// session's to answer for.
func Lookup(members Members, query *Msg) *Msg {
	q := query.Question[0]
	zone, records, exists := find(members, wire.CanonicalName(q.Name), q.Qtype)
	if zone == "" {
		return nil
	}
	reply := new(Msg).SetReply(query)
	if q.Qclass != wire.ClassINET && q.Qclass != wire.ClassANY || q.Qtype == wire.TypeAXFR || q.Qtype == wire.TypeIXFR {
		reply.Rcode = wire.RcodeRefused
		return reply
	}
	reply.Authoritative, reply.RecursionAvailable = true, true
	for _, record := range records {
		if h := record.Header(); q.Qtype == h.Rrtype || q.Qtype == wire.TypeANY || h.Rrtype == wire.TypeCNAME {
			h.Name = q.Name // in the asker's letter case
			reply.Answer = append(reply.Answer, record)
		}
	}
	if len(reply.Answer) == 0 {
		reply.Ns = []wire.RR{soa(members, zone)}
	}
	if !exists {
		reply.Rcode = wire.RcodeNameError
	}
	return reply
}

// Unknown reports whether a reply says that there is no such name.
func Unknown(reply *Msg) bool { return reply.Rcode == wire.RcodeNameError }

// find returns the zone of a name, or "" if it is foreign, and its records.
func find(members Members, name string, kind uint16) (zone string, records []wire.RR, exists bool) {
	apex := members.Domain() + "."
	if name == apex {
		return apex, []wire.RR{soa(members, apex)}, true
	}
	if wire.IsSubDomain(apex, name) {
		meaning, exists := members.Meaning(strings.TrimSuffix(name, "."+apex))
		return apex, recordsOf(meaning), exists
	}
	// A bare name gets only addresses, so that a member called "dev" leaves the
	// top-level domain alone.
	if wire.CountLabel(name) == 1 && (kind == wire.TypeA || kind == wire.TypeAAAA) {
		if meaning, _ := members.Meaning(strings.TrimSuffix(name, ".")); !meaning.IsZero() {
			return apex, recordsOf(meaning), true
		}
	}
	return findReverse(members, name)
}

func findReverse(members Members, name string) (zone string, records []wire.RR, exists bool) {
	for _, zone := range ReverseZones(members) {
		if zone += "."; !wire.IsSubDomain(zone, name) {
			continue
		} else if name == zone {
			return zone, []wire.RR{soa(members, zone)}, true
		}
		addr, whole := parseReverse(name)
		if m, ok := members.ByAddr(addr); ok {
			return zone, []wire.RR{&wire.PTR{Hdr: header(wire.TypePTR), Ptr: m.Name + "." + members.Domain() + "."}}, true
		}
		return zone, nil, !whole // part of an address may have members below it
	}
	return "", nil, false
}

// parseReverse reads a name under in-addr.arpa or ip6.arpa, and reports whether
// it has labels enough for an address. The address is zero if they make none.
func parseReverse(name string) (addr netip.Addr, whole bool) {
	labels := wire.SplitDomainName(name)
	slices.Reverse(labels)
	family, digits := labels[1], labels[2:]
	text, need := strings.Join(digits, "."), 4
	if family == "ip6" {
		var groups []string
		for group := range slices.Chunk(digits, 4) {
			groups = append(groups, strings.Join(group, ""))
		}
		text, need = strings.Join(groups, ":"), 32
	}
	addr, _ = netip.ParseAddr(text)
	if canonical, _ := wire.ReverseAddr(text); canonical != name {
		addr = netip.Addr{}
	}
	return addr, len(digits) >= need
}

// ReverseZones returns the domains that cover exactly the session's ranges.
func ReverseZones(members Members) []string {
	return append(ZonesOf(members.Range4()), ZonesOf(members.Range6())...)
}

// ZonesOf returns the reverse zones of a prefix, which it splits at the next boundary between labels.
func ZonesOf(prefix netip.Prefix) (zones []string) {
	labelBits := 4
	if prefix.Addr().Is4() {
		labelBits = 8
	}
	bits := (prefix.Bits() + labelBits - 1) / labelBits * labelBits
	for i := range 1 << (bits - prefix.Bits()) {
		raw := prefix.Masked().Addr().AsSlice()
		raw[(bits-1)/8] |= byte(i << (-bits & 7))
		addr, _ := netip.AddrFromSlice(raw)
		name, _ := wire.ReverseAddr(addr.String())
		zones = append(zones, strings.Join(wire.SplitDomainName(name)[(addr.BitLen()-bits)/labelBits:], "."))
	}
	return zones
}

func header(kind uint16) wire.RR_Header {
	return wire.RR_Header{Rrtype: kind, Class: wire.ClassINET, Ttl: ttl}
}

func recordsOf(meaning roster.Meaning) (records []wire.RR) {
	if meaning.Outside != "" {
		return []wire.RR{&wire.CNAME{Hdr: header(wire.TypeCNAME), Target: meaning.Outside + "."}}
	}
	for _, addr := range meaning.Addresses() {
		if addr.Is4() {
			records = append(records, &wire.A{Hdr: header(wire.TypeA), A: addr.AsSlice()})
		} else {
			records = append(records, &wire.AAAA{Hdr: header(wire.TypeAAAA), AAAA: addr.AsSlice()})
		}
	}
	return records
}

func soa(members Members, zone string) wire.RR {
	return &wire.SOA{
		Hdr: wire.RR_Header{Name: zone, Rrtype: wire.TypeSOA, Class: wire.ClassINET, Ttl: negativeTTL},
		Ns:  members.Domain() + ".", Mbox: "nobody.invalid.", Serial: 1, Refresh: 3600, Retry: 600, Expire: 86400, Minttl: negativeTTL,
	}
}

// MayNameMember reports whether a query could be about a member of some session.
func MayNameMember(query *Msg) bool {
	q := query.Question[0]
	return q.Qtype == wire.TypePTR || wire.CountLabel(q.Name) == 1 || roster.InDomain(Name(query), roster.DefaultDomain)
}

// Name returns the name that a query asks about, folded.
func Name(query *Msg) string { return roster.FoldDomain(query.Question[0].Name) }

// Complete adds to a reply of [Lookup] what foreign says of the name in another domain to
// which it leads, if it does. C libraries do not ask again themselves.
func Complete(ctx context.Context, query, reply *Msg, foreign Answerer) (*Msg, error) {
	if len(reply.Answer) == 0 || query.Question[0].Qtype == wire.TypeCNAME {
		return reply, nil
	}
	alias, ok := reply.Answer[0].(*wire.CNAME)
	if !ok {
		return reply, nil
	}
	rest, err := foreign(ctx, new(Msg).SetQuestion(alias.Target, query.Question[0].Qtype))
	if err != nil {
		return nil, err
	}
	reply.Rcode, reply.Answer, reply.Ns = rest.Rcode, append(reply.Answer, rest.Answer...), rest.Ns
	return reply, nil
}
