package doctor

import (
	"errors"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"tunneld/internal/machine/portmap"
	"tunneld/punch"
	"tunneld/rendezvous"
)

func TestTroubleIsNamedWithItsFix(t *testing.T) {
	server := func(s punch.ServerStatus) Network { return Network{Servers: []Server{{ServerStatus: s}}} }
	byTCP := server(punch.ServerStatus{Bound: true, TCP: true, RTT: time.Second})
	lost := server(punch.ServerStatus{Err: errors.New("no answer")})
	carrier := Network{Mapping: portmap.Status{Err: portmap.PrivateError{Outside: netip.MustParseAddr("100.64.0.2")}}}
	elsewhere := Network{
		Mapping: portmap.Status{Outside: netip.MustParseAddrPort("198.18.1.2:6107")},
		Checkup: punch.Checkup{NAT: punch.NATRandom, Public: netip.MustParseAddr("198.18.2.2"), MTU: 1280},
	}
	for _, c := range []struct {
		finding Finding
		verdict Verdict
		text    string
	}{
		{byTCP.udp(), VerdictWarn, "relayed over TCP"},
		{byTCP.Servers[0].finding(), VerdictWarn, "1000.0 ms, by TCP"},
		{lost.udp(), VerdictFail, "UDP is blocked"},
		{lost.Servers[0].finding(), VerdictFail, "no answer"},
		{carrier.mapping(), VerdictWarn, "100.64.0.2, is not public"},
		{elsewhere.mapping(), VerdictWarn, "sees this machine at 198.18.2.2"},
		{elsewhere.nat(), VerdictWarn, "are relayed"},
		{elsewhere.mtu(), VerdictWarn, "1280 bytes"},
		{Addresses(nil)[0], VerdictFail, "no IPv4 address"},
		{Addresses([]netip.Prefix{netip.MustParsePrefix("2001:db8::2/64")})[0], VerdictWarn, "without IPv6"},
		{Addresses([]netip.Prefix{netip.MustParsePrefix("fd00::2/64")})[1], VerdictWarn, "no public IPv6"},
	} {
		assert.Equal(t, c.verdict, c.finding.Verdict, c.text)
		assert.Contains(t, c.finding.Text, c.text)
		assert.NotEmpty(t, c.finding.Fix, c.text)
	}
}

func TestAServerThatRefusesIsNotSaidToBeDown(t *testing.T) {
	finding := Server{ServerStatus: punch.ServerStatus{Address: "meet:6108", Err: rendezvous.ErrRemoved}}.finding()
	assert.Equal(t, "meet:6108 answers, but refuses: this machine was removed from the session.", finding.Text)
	assert.Equal(t, "Ask its host for a new invite.", finding.Fix)
	assert.Equal(t, "Upgrade tunneld.", Server{ServerStatus: punch.ServerStatus{Err: rendezvous.Refusal(99)}}.finding().Fix)
}

func TestBehindTwoNATsBothMustForward(t *testing.T) {
	n := Network{Port: 6107, Checkup: punch.Checkup{NAT: punch.NATRandom, Public: netip.MustParseAddr("198.18.2.2")}}
	assert.Contains(t, n.nat().Fix, "each router")
	n.Mapping.Err = portmap.PrivateError{Outside: netip.MustParseAddr("100.64.0.2")}
	assert.Contains(t, n.nat().Fix, "both routers")
}
