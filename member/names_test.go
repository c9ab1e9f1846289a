package member

import (
	"net"
	"testing"

	wire "github.com/miekg/dns"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
)

func TestDialFollowsRecordsAndForwards(t *testing.T) {
	w := newWorld(t)
	a, b := w.join("a"), w.join("b")
	w.greet(b, "tcp", ":80")
	listener, err := b.Listen("tcp", ":53") // and UDP is refused
	require.NoError(t, err)
	office := &wire.Server{Listener: listener, Handler: wire.HandlerFunc(func(to wire.ResponseWriter, query *wire.Msg) {
		reply, q := new(wire.Msg).SetReply(query), query.Question[0]
		if q.Qtype == wire.TypeA {
			reply.Answer = []wire.RR{&wire.A{Hdr: wire.RR_Header{Name: q.Name, Rrtype: q.Qtype, Class: q.Qclass}, A: b.Self().IPv4.AsSlice()}}
		}
		assert.NoError(t, to.WriteMsg(reply))
	})}
	go func() { _ = office.ActivateAndServe() }() // until b closes

	host := w.host.node.Load()
	require.NoError(t, errorOf(host.Names.AddForward(t.Context(), host.Authority, api.DNSRequest{Name: "corp.example", Targets: []string{"b"}})))
	require.NoError(t, errorOf(host.Names.AddRecord(t.Context(), host.Authority, api.DNSRequest{Name: "*.apps", Targets: []string{"b"}})))
	for _, m := range []*Member{a, b} {
		w.await("the record", func() bool { return len(m.node.Load().Roster.Current().Records()) > 0 })
		for _, name := range []string{"wiki.apps", "Wiki.apps.tunnel.internal.", "mail.corp.example"} {
			assert.Equal(t, m.Self().Name, w.readAll(w.dial(m, "tcp", net.JoinHostPort(name, "80"))), name)
		}
	}
	assert.Equal(t, "a", w.readAll(w.dial(a, "tcp6", "wiki.apps:80")))
}
