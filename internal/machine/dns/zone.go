// Package dns answers for the names of a session's members, and passes other
// questions on. It changes nothing on the machine; package resolver does that.
package dns

import (
	"errors"
	"net/netip"
	"slices"
	"strings"

	wire "github.com/miekg/dns"

	"tunneld/internal/session/roster"
)

// Domain holds the members' names.
const Domain = roster.DefaultDomain

// ErrUnknownName is the error of a name that has no address.
var ErrUnknownName = errors.New("unknown name")

const (
	apex = Domain + "."
	// Lifetimes in seconds. They are short because an answer costs nothing, and
	// a member who has just joined should not stay unknown.
	ttl         = 5
	negativeTTL = 1
)

// A Msg is a query or a reply. Every query in this package has one question.
type Msg = wire.Msg

// Members is the part of a roster that names come from.
type Members interface {
	ByName(string) (roster.Member, bool)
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
		if h := record.Header(); q.Qtype == h.Rrtype || q.Qtype == wire.TypeANY {
			h.Name = q.Name // in the asker's letter case
			reply.Answer = append(reply.Answer, record)
		}
	}
	if len(reply.Answer) == 0 {
		reply.Ns = []wire.RR{soa(zone)}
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
	if name == apex {
		return apex, []wire.RR{soa(apex)}, true
	}
	if wire.IsSubDomain(apex, name) {
		m, ok := members.ByName(strings.TrimSuffix(name, "."+apex))
		if !ok {
			return apex, nil, false
		}
		return apex, addresses(m), true
	}
	// A bare name gets only addresses, so that a member called "dev" leaves the
	// top-level domain alone.
	if wire.CountLabel(name) == 1 && (kind == wire.TypeA || kind == wire.TypeAAAA) {
		if m, ok := members.ByName(strings.TrimSuffix(name, ".")); ok {
			return apex, addresses(m), true
		}
	}
	return findReverse(members, name)
}

func findReverse(members Members, name string) (zone string, records []wire.RR, exists bool) {
	for _, zone := range ReverseZones(members) {
		if zone += "."; !wire.IsSubDomain(zone, name) {
			continue
		} else if name == zone {
			return zone, []wire.RR{soa(zone)}, true
		}
		addr, whole := parseReverse(name)
		if m, ok := members.ByAddr(addr); ok {
			return zone, []wire.RR{&wire.PTR{Hdr: header(wire.TypePTR), Ptr: m.Name + "." + apex}}, true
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
	return append(reverseZones(members.Range4(), 8), reverseZones(members.Range6(), 4)...)
}

// reverseZones splits a prefix at the next boundary between labels.
func reverseZones(prefix netip.Prefix, labelBits int) (zones []string) {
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

func addresses(m roster.Member) []wire.RR {
	records := []wire.RR{&wire.A{Hdr: header(wire.TypeA), A: m.IPv4.AsSlice()}}
	if m.IPv6.IsValid() {
		records = append(records, &wire.AAAA{Hdr: header(wire.TypeAAAA), AAAA: m.IPv6.AsSlice()})
	}
	return records
}

func soa(zone string) wire.RR {
	return &wire.SOA{
		Hdr: wire.RR_Header{Name: zone, Rrtype: wire.TypeSOA, Class: wire.ClassINET, Ttl: negativeTTL},
		Ns:  apex, Mbox: "nobody.invalid.", Serial: 1, Refresh: 3600, Retry: 600, Expire: 86400, Minttl: negativeTTL,
	}
}

// MayNameMember reports whether a query could be about a member of some session.
func MayNameMember(query *Msg) bool {
	q := query.Question[0]
	return q.Qtype == wire.TypePTR || wire.CountLabel(q.Name) == 1 || wire.IsSubDomain(apex, q.Name)
}
