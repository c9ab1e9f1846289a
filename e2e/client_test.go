//go:build linux

package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"tunneld/internal/testing/lab"
)

func TestClientFromAnotherModule(t *testing.T) {
	l := newLab(t)
	program := lab.BuildAgainst(t, lab.Today, "testdata/client")
	session, a, b := twoHomes(l)
	b.ServeEcho(echoPort)
	a.AwaitPing(b.Self.IPv4)

	receiver := b.Command(program, "receive").Start()
	assert.Equal(t, `status: up as a
echo: "hello" <nil>
closed port: refused
sent to b, who said "got hello" <nil>
invite as a member: failed
cancelled: true
wrong socket: no_daemon
`, a.Run(program, "member"))
	assert.Zero(t, receiver.Wait())

	assert.Equal(t, `invite: 3 uses, then revoked
members: a [] b [web] server []
policy: 1 rule, allows tcp:22: false
spray: false
`, session.Host.Run(program, "host"))
}
