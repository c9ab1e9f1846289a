//go:build linux

package e2e

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/testing/lab"
)

func awaitLog(p *lab.Process, text string) {
	p.Await(text, func() bool { return strings.Contains(p.Log(), text) })
}

func randomFile(t *testing.T, path string, size int) []byte {
	t.Helper()
	content := make([]byte, size)
	rand.Read(content)
	require.NoError(t, os.WriteFile(path, content, 0o644))
	return content
}

func TestForwardAndNC(t *testing.T) {
	l := newLab(t)
	session, a, b := twoHomes(l)
	b.ServeEcho(echoPort)
	assert.Equal(t, "hello", a.Tunneld("nc", "b", fmt.Sprint(echoPort)).Input("hello").Must())
	assert.Equal(t, "hello", a.Tunneld("nc", "B.tunnel.internal.", fmt.Sprint(echoPort)).Input("hello").Must())

	var private net.Listener
	b.Must(func() (err error) {
		private, err = net.Listen("tcp", "127.0.0.1:7001")
		return err
	})
	defer private.Close()
	assertRefused(t, a.Tunneld("nc", "b", "7001"), "refused by the peer")
	assertRefused(t, a.Tunneld("forward", "8080", "nobody:80"), "no member")

	wide := a.Tunneld("forward", "0.0.0.0:8081", "b:80").Start()
	awaitLog(wide, "Forwarding 0.0.0.0:8081") // and not [::]
	wide.Stop()

	forward := a.Tunneld("forward", "8080", fmt.Sprint("b:", echoPort)).Start()
	awaitLog(forward, "127.0.0.1:8080")
	dial := func() *net.TCPConn {
		conn, err := a.Dial(netip.MustParseAddrPort("127.0.0.1:8080"))
		require.NoError(t, err)
		t.Cleanup(func() { conn.Close() })
		require.NoError(t, conn.SetDeadline(time.Now().Add(lab.Patience)))
		return conn.(*net.TCPConn)
	}
	open, halfClosed := dial(), dial()
	message := bytes.Repeat([]byte(plainText), 50_000)
	reply, err := lab.Echo(open, message)
	require.NoError(t, err)
	assert.True(t, bytes.Equal(message, reply))
	fmt.Fprint(halfClosed, "last words")
	require.NoError(t, halfClosed.CloseWrite())
	reply, err = io.ReadAll(halfClosed)
	require.NoError(t, err)
	assert.Equal(t, "last words", string(reply))

	rules := "[[allow]]\nfrom = [\"*\"]\nto = [\"*\"]\nports = [\"icmp\"]\n"
	require.NoError(t, os.WriteFile(filepath.Join(session.Host.Dir, "policy.toml"), []byte(rules), 0o644))
	session.Host.Tunneld("policy", "set", "policy.toml").Must()
	_, err = io.ReadAll(open)
	assert.ErrorContains(t, err, "reset", "a stream that is cut must not look finished")
	awaitLog(forward, "denied by policy")
	assertRefused(t, a.Tunneld("nc", "b", fmt.Sprint(echoPort)), "denied by policy")
	randomFile(t, filepath.Join(a.Dir, "file"), 1)
	assertRefused(t, a.Tunneld("send", "file", "b"), "denied by policy")
	assert.Equal(t, 0, forward.Stop())

	b.Daemon.Stop()
	assertRefused(t, a.Tunneld("nc", "b", fmt.Sprint(echoPort)), "offline")
}

// sshServer finds sshd where scripts/need unpacks it, or else installed.
func sshServer(t *testing.T, h *lab.Host, args ...string) *lab.Command {
	t.Helper()
	root, err := filepath.Abs("../bin/sshd")
	require.NoError(t, err)
	if _, err := os.Stat(root); err != nil {
		installed, err := exec.LookPath("/usr/sbin/sshd")
		require.NoError(t, err, "run `scripts/need ssh`, or install an OpenSSH server")
		return h.Command(installed, args...)
	}
	for option, program := range map[string]string{"SshdSessionPath": "sshd-session", "SshdAuthPath": "sshd-auth"} {
		if found, err := exec.LookPath(root + "/usr/lib/openssh/" + program); err == nil {
			args = append(args, "-o", option+"="+found)
		}
	}
	libraries, _ := filepath.Glob(root + "/usr/lib/*-linux-*")
	return h.Command("env", append([]string{"LD_LIBRARY_PATH=" + strings.Join(libraries, ":"), root + "/usr/sbin/sshd"}, args...)...)
}

func TestOpenSSH(t *testing.T) {
	l := newLab(t)
	if !lab.HasOtherUsers() {
		t.Skip("sshd needs accounts other than root")
	}
	_, a, b := twoHomes(l)
	a.Run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "key")
	b.Run("sh", "-ec", `ssh-keygen -q -t ed25519 -N '' -f key; mkdir /run/sshd
		printf 'root:*:0:0::/:/bin/sh\nsshd:*:999:999::/run/sshd:/bin/false\nguest:*:1000:1000::/:/bin/sh\n' >passwd
		mount --bind passwd /etc/passwd; cp "$0" /run/authorized; chmod 644 /run/authorized`, filepath.Join(a.Dir, "key.pub"))
	awaitLog(sshServer(t, b.Host, "-D", "-e", "-f", "/dev/null", "-h", filepath.Join(b.Dir, "key"),
		"-o", "AuthorizedKeysFile=/run/authorized", "-o", "StrictModes=no").Start(), "listening")

	ssh := func(args ...string) string {
		args = append([]string{"-F", "/dev/null", "-i", "key", "-l", "guest", "-o", "BatchMode=yes",
			"-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile=/dev/null"}, args...)
		return a.Command("ssh", append(args, "uname -n; wc -c")...).Input(strings.Repeat("x", 1<<20)).Must()
	}
	assert.Equal(t, "b\n1048576\n", ssh("-o", "ProxyCommand="+lab.Binary(t)+" nc %h %p", "b"))
	assert.Equal(t, "b\n1048576\n", ssh(b.Self.IPv4.String()))
}

func stagedBytes(inbox string) (total int64) {
	parts, _ := filepath.Glob(inbox + "/.tunneld-partial-*/*.part")
	for _, part := range parts {
		if info, err := os.Stat(part); err == nil {
			total += info.Size()
		}
	}
	return total
}

func TestTransferOutlastsRestarts(t *testing.T) {
	_, a, b := twoHomes(newLab(t))
	content, inbox := randomFile(t, filepath.Join(a.Dir, "résumé 1.bin"), 64<<20), filepath.Join(b.Dir, "inbox")
	send := a.Tunneld("send", "résumé 1.bin", "b").Start()
	awaitLog(send, "Waiting up to a minute")
	receive := b.Tunneld("receive", "inbox").Start()
	advance := func() {
		mark := stagedBytes(inbox) + 4<<20
		receive.Await("more of the file", func() bool { return stagedBytes(inbox) > mark })
		assert.NoFileExists(t, inbox+"/résumé 1.bin")
	}
	advance()
	send.Kill()
	awaitLog(receive, "Interrupted")
	send = a.Tunneld("send", "résumé 1.bin", "b").Start()
	advance()
	a.Restart()
	advance()
	b.Restart()
	require.Equal(t, 0, send.Wait())
	require.Equal(t, 0, receive.Wait())
	assert.Contains(t, send.Log(), "resumed after")
	assert.NotContains(t, send.Log(), "\r", "a progress bar is for terminals")
	arrived, err := os.ReadFile(inbox + "/résumé 1.bin")
	require.NoError(t, err)
	assert.True(t, bytes.Equal(content, arrived))
	assert.Equal(t, "résumé 1.bin\n", b.Run("ls", "-A", "inbox"))
}

func TestAFullDiskIsSeenOnBothSides(t *testing.T) {
	_, a, b := twoHomes(newLab(t))
	randomFile(t, filepath.Join(a.Dir, "big"), 16<<20)
	b.Run("sh", "-ec", "mkdir inbox; mount -t tmpfs -o size=1m tmpfs inbox")
	receive := b.Tunneld("receive", "inbox").Start()
	assertRefused(t, a.Tunneld("send", "big", "b"), "disk full")
	assert.Equal(t, 1, receive.Wait())
	assert.Contains(t, receive.Log(), "disk full")
	assert.Empty(t, b.Run("ls", "inbox"))

	b.Run("mount", "-t", "tmpfs", "-o", "remount,size=20m", "tmpfs", filepath.Join(b.Dir, "inbox"))
	receive = b.Tunneld("receive", "inbox").Start()
	assert.Contains(t, a.Tunneld("send", "big", "b").Must(), "resumed after 1.0 MiB")
	assert.Equal(t, 0, receive.Wait())
	b.Run("cmp", "inbox/big", filepath.Join(a.Dir, "big"))
}

func TestOrdinaryUsersSendAndReceive(t *testing.T) {
	l := newLab(t)
	if !lab.HasOtherUsers() {
		t.Skip("this needs accounts other than root")
	}
	_, a, b := twoHomes(l)
	a.Run("sh", "-ec", "echo open >/run/open; echo secret >/run/secret; chmod 644 /run/open; chmod 600 /run/secret")
	b.Run("mkdir", "-m", "777", "/run/inbox")
	receive := b.Tunneld("receive", "/run/inbox").AsNobody().Start()
	assertRefused(t, a.Tunneld("send", "/run/secret", "b").AsNobody(), "permission denied")
	assert.Contains(t, a.Tunneld("send", "/run/open", "b").AsNobody().Must(), "nobody@b")
	assert.Equal(t, 0, receive.Wait())
	assert.Equal(t, "65534\n", b.Run("stat", "-c", "%u", "/run/inbox/open"))
}
