//go:build linux

package shipped

import (
	"crypto/sha256"
	"flag"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
	"tunneld/internal/testing/lab"
)

var (
	systemDir = flag.String("system", "", "the `folder` from scripts/debian-system")
	builtDir  = flag.String("built", "", "the `folder` in which packaging/test built version 1.0.0")
)

func TestMain(m *testing.M) { lab.Main(m.Run) }

// slow bounds a command that builds, boots or emulates.
const slow = 15 * time.Minute

// A world is a lab with a session. Its host, "staging", serves what was built on port 8080.
type world struct {
	*lab.Lab
	*lab.Session
	t *testing.T
}

func newWorld(t *testing.T, daemonFlags ...string) *world {
	t.Helper()
	if *systemDir == "" {
		t.Skip("run by `make test-package`")
	}
	l := lab.New(t, lab.Options{})
	w := &world{l, l.Host("staging", lab.Public).Boot(daemonFlags...).HostSession(), t}

	var listener net.Listener
	w.staging().Must(func() (err error) {
		listener, err = net.Listen("tcp", ":8080")
		return err
	})
	server := &http.Server{Handler: http.FileServer(http.Dir(*builtDir)), ReadHeaderTimeout: lab.Patience}
	go func() { _ = server.Serve(listener) }() // until Close
	t.Cleanup(func() { server.Close() })
	return w
}

func (w *world) staging() *lab.Node { return w.Session.Host }

// atHome makes a machine behind a NAT.
func (w *world) atHome(name string) *lab.Host { return w.Lab.Host(name, lab.Home) }

// published returns the public URL and the checksum of a file that was built.
func (w *world) published(path string) (url, sum string) {
	return fmt.Sprintf("http://%s:8080/%s", w.staging().Addr, filepath.Base(path)), fmt.Sprintf("%x", sha256.Sum256([]byte(read(w.t, path))))
}

// member returns the peer of the host whose name has the prefix, or the zero Peer.
func (w *world) member(prefix string) api.Peer {
	peers := w.staging().Status().Peers
	if i := slices.IndexFunc(peers, func(p api.Peer) bool { return strings.HasPrefix(p.Name, prefix) }); i >= 0 {
		return peers[i]
	}
	return api.Peer{}
}

// awaitPing waits until a member has joined and answers through the tunnel.
func (w *world) awaitPing(name string) api.Peer {
	w.t.Helper()
	w.Await(name+" to join", func() bool { return w.member(name).Online })
	peer := w.member(name)
	w.staging().AwaitPing(peer.IPv4)
	return peer
}

// awaitHello waits until a member's app answers through the tunnel.
func (w *world) awaitHello(name string) api.Peer {
	w.t.Helper()
	peer := w.awaitPing(name)
	w.Await("the app of "+name, func() bool {
		return w.staging().Command("curl", "-m", "5", fmt.Sprintf("http://%s:8080/", peer.IPv4)).Try().Stdout == "hello\n"
	})
	return peer
}

// built returns the path of the one file that was built and matches.
func built(t *testing.T, pattern string) string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(*builtDir, pattern))
	require.NoError(t, err)
	require.Len(t, paths, 1, pattern)
	return paths[0]
}

// source returns the path of a file of the checkout.
func source(t *testing.T, name string) string {
	t.Helper()
	path, err := filepath.Abs(filepath.Join("../..", name))
	require.NoError(t, err)
	return path
}

func recipe(t *testing.T, name string) string {
	t.Helper()
	return read(t, source(t, "packaging/recipes/"+name))
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}
