//go:build linux

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/testing/lab"
)

func TestTheLibrarysExamples(t *testing.T) {
	t.Parallel()
	bin := buildExamples(t)
	t.Run("two members in one process", func(t *testing.T) { twoMembersInOneProcess(t, bin+"grpc", bin+"streams") })
	t.Run("a member among daemons", func(t *testing.T) { aMemberAmongDaemons(t, bin+"hello") })
	t.Run("an ephemeral member reaches a subnet", func(t *testing.T) { anEphemeralMemberReachesASubnet(t, bin+"fetch") })
}

// buildExamples builds the examples in a module outside the checkout, under a
// name that gives it no way into internal packages.
func buildExamples(t *testing.T) (folder string) {
	checkout, err := filepath.Abs("..")
	require.NoError(t, err)
	module := t.TempDir()
	require.NoError(t, os.CopyFS(module, os.DirFS(filepath.Join(checkout, "examples"))))
	folder = filepath.Join(module, "bin") + "/"
	for _, args := range [][]string{
		{"mod", "edit", "-module", "example.com/program", "-replace", "tunneld=" + checkout},
		{"build", "-mod=mod", "-buildvcs=false", "-o", folder, "./..."},
	} {
		cmd := exec.Command("go", args...)
		cmd.Dir, cmd.Env = module, append(os.Environ(), "CGO_ENABLED=0", "GOWORK=off")
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", out)
	}
	return folder
}

func twoMembersInOneProcess(t *testing.T, grpc, streams string) {
	h := newLab(t).Host("laptop", lab.Home)
	before := h.NetworkState()
	assert.Equal(t, "client calls /grpc.health.v1.Health/Check\nserver is SERVING\n", h.Run(grpc))
	assert.Equal(t, "source: a job for worker\nsink: a result\nduplex: an echo\nconnection: a message from worker\n",
		h.Run(streams))
	assert.Equal(t, before, h.NetworkState())
}

func aMemberAmongDaemons(t *testing.T, hello string) {
	l := newLab(t)
	session := hostOnServer(l)
	a, h := session.Join(l.Host("a", lab.Home)), l.Host("app", lab.Home)
	start := func(invite string) *lab.Process {
		p := h.Command("env", "INVITE="+invite, hello).Start()
		p.Await("the example to serve", func() bool { return strings.Contains(p.Log(), "Serving http://hello/") })
		return p
	}
	program := start(session.Invite)
	l.Await("a to learn of the program", func() bool { return len(a.Status().Peers) == 2 })
	self := a.Status().Peers[0]
	if self.Name != "hello" {
		self = a.Status().Peers[1]
	}
	greets := func(host string) bool {
		return a.Command("curl", "-sS", "-m", "2", "--noproxy", "*", "http://"+host).Try().Stdout == "Hello, a.\n"
	}
	nc := func(port string) *lab.Command { return a.Tunneld("nc", "hello", port).Input("GET / HTTP/1.0\r\n\r\n") }
	l.Await("an answer over IPv4", func() bool { return greets(self.IPv4.String()) })
	assert.True(t, greets("["+self.IPv6.String()+"]"))
	assert.Contains(t, nc("80").Must(), "Hello, a.")
	assertRefused(t, nc("81"), "refused by the peer")

	assert.Zero(t, program.Stop())
	program = start("")
	l.Await("an answer after the restart", func() bool { return greets(self.IPv4.String()) })

	setPolicy(t, l, session.Host, "[[allow]]\nfrom = ['server']\nto = ['hello']\nports = ['tcp:80']\n", a)
	l.Await("the program to have the policy", func() bool { return strings.Contains(nc("80").Try().Stderr, "denied by policy") })
	assert.False(t, greets(self.IPv4.String()))

	session.Host.Tunneld("members", "remove", "hello").Must()
	assert.Equal(t, 1, program.Wait())
	assert.Contains(t, program.Log(), "removed from the session")
}

func anEphemeralMemberReachesASubnet(t *testing.T, fetch string) {
	l := newLab(t)
	session := hostOnServer(l)
	server, h := session.Host, l.Host("job", lab.Home)
	serveCaller(server.Host)
	server.IP("addr add 172.30.0.1/32 dev lo")
	server.Tunneld("routes", "offer", "172.30.0.0/24").Must()
	server.Tunneld("routes", "approve", "server", "172.30.0.0/24").Must()
	for _, host := range []string{"server", "172.30.0.1"} {
		assert.Regexp(t, `^\d+\.\d+\.\d+\.\d+$`, h.Run("env", "INVITE="+session.Invite, fetch, "http://"+host))
		assert.Empty(t, server.Status().Peers)
	}
}
