//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
	"tunneld/internal/testing/lab"
)

// awaitFlow returns the last flow that the flags select, once it is denied or has ended.
func awaitFlow(l *lab.Lab, n *lab.Node, flags ...string) (last api.Flow) {
	l.Await(fmt.Sprint(n.Name, " to record ", flags), func() bool {
		if found := lab.JSON[api.Flows](n.Host, append([]string{"flows"}, flags...)...).Flows; len(found) > 0 {
			last = found[len(found)-1]
		}
		return last.Verdict == api.FlowDenied || !last.Ended.IsZero()
	})
	return last
}

func assertReset(t *testing.T, from *lab.Node, to ...netip.Addr) {
	t.Helper()
	for _, addr := range to {
		_, err := from.Dial(netip.AddrPortFrom(addr, echoPort))
		assert.ErrorIs(t, err, syscall.ECONNREFUSED, "%s to %s", from.Name, addr)
	}
}

func TestDeniedConnectionsAreReset(t *testing.T) {
	o := newOffice(t)
	server, site := o.session.Host, o.Host("site", lab.Public)
	phone := addPhone(t, o.Lab, server, "phone")
	for _, h := range []*lab.Host{o.a.Host, o.gate.Host, o.printer, site, phone.Host} {
		h.ServeEcho(echoPort) // so that no refusal is theirs
	}
	o.route(o.gate, o.a, officeLAN, officeLAN6)
	o.useExit(o.a)
	for _, addr := range []netip.Addr{officeAddr, officeAddr6, site.Addr, site.Addr6, phone.Self.IPv4} {
		o.a.AwaitPing(addr)
	}
	server.Tunneld("set", "--flow-log").Must()
	setPolicy(t, o.Lab, server, "# nothing\n", o.a)

	assertReset(t, o.a, o.gate.Self.IPv4, o.gate.Self.IPv6, officeAddr, officeAddr6, site.Addr, site.Addr6, phone.Self.IPv4)
	assertReset(t, phone.Node, o.a.Self.IPv4, o.a.Self.IPv6)
	assertReset(t, server, phone.Self.IPv4, phone.Self.IPv6)
	assert.Equal(t, "phone", awaitFlow(o.Lab, server, "--member", "a", "--verdict", "denied").From)
}

func TestFlowLog(t *testing.T) {
	l := newLab(t)
	session := hostOnServer(l)
	a, b := l.Host("a", lab.Home).Boot(), session.Join(l.Host("b", lab.Home))
	a.Up(session.Host.Invite("--user", "ann@example.com"))
	b.ServeEcho(echoPort)
	echoMegabyte(t, a, b.Self.IPv4)
	assert.Contains(t, b.Tunneld("flows").Try().Stderr, "is off")
	assert.NoDirExists(t, filepath.Join(b.StateDir(), "flows"))
	if lab.HasOtherUsers() {
		assertRefused(t, b.Tunneld("flows").AsNobody(), "permission denied")
	}

	a.Tunneld("set", "--flow-log").Must()
	b.Tunneld("set", "--flow-log").Must()
	follower := b.Tunneld("flows", "--follow", "--json").Start()
	a.AwaitPing(b.Self.IPv4)
	awaitLog(follower, `"port":"icmp"`)

	setPolicy(t, l, session.Host, "[[allow]]\nfrom = ['a']\nto = ['b']\nports = ['files']\n"+echoRule, a, b)
	echoMegabyte(t, a, b.Self.IPv6)
	for _, n := range []*lab.Node{a, b} {
		f := awaitFlow(l, n, "--user", "Ann@example.com", "--port", fmt.Sprint(echoPort), "--since", "1h")
		assert.Equal(t, []any{"a", "ann@example.com", "b", b.Self.IPv6, 2}, []any{f.From, f.FromUser, f.To, f.ToAddress, f.Rule})
		assert.GreaterOrEqual(t, min(f.Sent, f.Received), uint64(1e6))
	}

	a.Tunneld("nc", "b", fmt.Sprint(echoPort)).Input("hello").Must()
	assertRefused(t, a.Tunneld("nc", "b", "22"), "denied by policy")
	file, inbox := filepath.Join(a.Dir, "file"), filepath.Join(b.Dir, "inbox")
	randomFile(t, file, 50_000)
	require.NoError(t, os.Mkdir(inbox, 0o700))
	b.Tunneld("receive", inbox).Start()
	a.Tunneld("send", file, "b").Must()
	for _, n := range []*lab.Node{a, b} {
		assert.InDelta(t, 5, awaitFlow(l, n, "--member", b.Self.IPv4.String(), "--port", "tcp:7000").Sent, 16)
		assert.Equal(t, api.FlowDenied, awaitFlow(l, n, "--port", "tcp:22").Verdict)
		assert.InDelta(t, 50_000, awaitFlow(l, n, "--port", "files").Sent, 1000)
	}

	b.Restart()
	assertRefused(t, a.Tunneld("nc", "b", "23"), "denied by policy")
	awaitLog(follower, `"port":"tcp:23"`)
	assert.Zero(t, follower.Stop())
	b.Tunneld("down").Must()
	assert.Regexp(t, `a \(ann@example.com\) +b +files +allowed +1 +50 kB`, b.Tunneld("flows").Must())
}

func TestFlowLogInUserspace(t *testing.T) {
	l := newLab(t)
	session := hostOnServer(l)
	a := session.Join(l.Host("a", lab.Home), "--userspace", "--socks", socksAddress)
	a.Tunneld("set", "--flow-log").Must()
	session.Host.ServeEcho(echoPort)
	target := netip.AddrPortFrom(session.Host.Self.IPv4, echoPort).String()
	conn, err := a.Dial(netip.MustParseAddrPort(socksAddress))
	require.NoError(t, err)
	defer conn.Close()
	fmt.Fprintf(conn, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n\r\n", target)
	_, err = lab.Echo(conn, make([]byte, 10)) // reads the start of the proxy's answer
	require.NoError(t, err)

	setPolicy(t, l, session.Host, "# nothing\n", a)
	l.Await("the connection to be reset", func() bool {
		_, err := conn.Write([]byte("too late"))
		return err != nil
	})
	assertSOCKSReply(t, a.Host, "server:80", 2)
	assert.Equal(t, api.FlowDenied, awaitFlow(l, a, "--port", "80").Verdict)
}

func TestFlowLogOnAFullDiskAndInTheJournal(t *testing.T) {
	l := newLab(t)
	session := withSmallDisk(l.Host("server", lab.Public)).Boot().HostSession()
	server, a := session.Host, session.Join(l.Host("a", lab.Home))
	server.ServeEcho(echoPort)
	server.Tunneld("set", "--flow-log", "--flow-journal").Must()
	assert.True(t, hasNotice(server, "cannot go to the journal"))
	var journal net.PacketConn
	server.Must(func() (err error) { // a lab's host has a /run of its own
		if err = os.MkdirAll("/run/systemd/journal", 0o755); err == nil {
			journal, err = net.ListenPacket("unixgram", "/run/systemd/journal/socket")
		}
		return err
	})
	defer journal.Close()

	fillDisk(t, server)
	a.AwaitPing(server.Self.IPv4)
	awaitNotice(l, server, "cannot be written: the disk is full")
	awaitNotice(l, server, "has skipped")
	message := make([]byte, 4096)
	require.NoError(t, journal.SetReadDeadline(time.Now().Add(lab.Patience)))
	n, _, err := journal.ReadFrom(message)
	require.NoError(t, err)
	var sent api.Flow
	require.NoError(t, json.Unmarshal(message[slices.Index(message, '{'):slices.Index(message, '}')+1], &sent))
	assert.Equal(t, "a", sent.From)
	assert.Contains(t, string(message[:n]), "SYSLOG_IDENTIFIER=tunneld-flows")

	server.Run("rm", ballast(server))
	echoMegabyte(t, a, server.Self.IPv4)
	awaitFlow(l, server, "--port", "tcp:7000")
	assert.False(t, hasNotice(server, "the disk is full"))
	assert.NotZero(t, lab.JSON[api.Flows](server.Host, "flows").Skipped)
}
