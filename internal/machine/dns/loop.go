package dns

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"

	wire "github.com/miekg/dns"
)

// Every daemon answers for probeLabel, under any domain, with probeAddr. So a server that
// gives that answer has asked a daemon, and would get back whatever is forwarded to it.
const probeLabel = "tunneld-loop-check"

var probeAddr = netip.MustParseAddr("192.0.0.8") // set aside by RFC 7600 to be nobody's

// ErrLoop is the error of a server that passes a domain back.
var ErrLoop = errors.New("it passes the names that it does not know back to tunneld, which makes a loop")

// Probe says why a server will not do for a domain, if it will not.
func Probe(ctx context.Context, dial Dialer, server netip.AddrPort, domain string) error {
	query := new(Msg).SetQuestion(probeLabel+"."+domain+".", wire.TypeA)
	reply, err := Forward(ctx, dial, []netip.AddrPort{server, server}, query) // a datagram may be lost
	if err == nil && slices.Contains(addrsIn(reply), probeAddr) {
		return ErrLoop
	}
	return err
}

// AnswerProbe returns nil unless the query is that of a [Probe].
func AnswerProbe(query *Msg) *Msg {
	name := query.Question[0].Name
	if !strings.HasPrefix(wire.CanonicalName(name), probeLabel+".") {
		return nil
	}
	reply := new(Msg).SetReply(query)
	reply.RecursionAvailable = true
	reply.Answer = []wire.RR{&wire.A{Hdr: wire.RR_Header{Name: name, Rrtype: wire.TypeA, Class: wire.ClassINET}, A: probeAddr.AsSlice()}}
	return reply
}
