//go:build linux

package shipped

import (
	"encoding/base64"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	goRoot     = flag.String("goroot", "", "Go's `folder`, which the image is built with")
	goCache    = flag.String("gocache", "", "its build cache's `folder`")
	goModCache = flag.String("gomodcache", "", "its module cache's `folder`")
)

// standIns makes the two images that a registry would supply: Debian's busybox,
// and the same with this machine's Go, which is mounted during a build.
const standIns = `
	cd "$(mktemp -d)" && chmod 755 . && mkdir -p bin etc/ssl/certs && mkdir -m1777 tmp
	cp /usr/bin/busybox bin/ && chroot . /bin/busybox --install -s /bin
	cp /etc/ssl/certs/ca-certificates.crt etc/ssl/certs/
	tar -c . | podman import --change ENV=PATH=/bin - docker.io/library/busybox
	tar -c . | podman import --change ENV=PATH=/bin:/go/root/bin \
		--change ENV=GOCACHE=/go/cache --change ENV=GOMODCACHE=/go/mod --change ENV=GOPROXY=off - docker.io/library/golang:1.26`

// withPodman boots a machine that has the image, and on which docker is podman.
func (w *world) withPodman(name string) *system {
	w.t.Helper()
	s := w.install(name)
	s.host.Run("mkdir", "-p", "root/go/cache", "cache")
	s.boot("--bind-ro="+*goRoot+":/go/root", "--bind-ro="+*goModCache+":/go/mod",
		"--overlay="+*goCache+":"+filepath.Join(s.host.Dir, "cache")+":/go/cache")
	// As on a machine that is no container itself, but for limits, which a container cannot raise.
	s.run("mount -t proc proc /proc && chmod 666 /dev/net/tun && ln -sf podman /usr/bin/docker")
	s.write("/etc/containers/containers.conf", "[containers]\npids_limit = 0\ndefault_ulimits = ['nofile=4096:4096', 'nproc=4096:4096']\n")
	s.run(standIns)

	archive := filepath.Join(*builtDir, "image.tar")
	if _, err := os.Stat(archive); err == nil {
		s.run("podman load --input /built/image.tar")
		return s
	}
	build := documented(w.t, "install.md", "## Containers", 0)
	s.run("cd /src && " + strings.NewReplacer("docker build", "docker build --network none -v /go:/go", "$(packaging/version)", "1.0.0").Replace(build))
	require.NoError(w.t, os.WriteFile(archive, []byte(s.run("podman save tunneld")), 0o644))
	return s
}

func TestImageRunsAsDocumented(t *testing.T) {
	w := newWorld(t)
	s := w.withPodman("box")
	commands := func(n int) string { return documented(t, "install.md", "## Containers", n) }
	assert.Contains(t, s.run("podman create --name files tunneld && podman cp files:/usr/share/doc/tunneld/notices -"), "gvisor.dev/gvisor")

	t.Log("as root, on the machine's network")
	before := s.host.NetworkState()
	s.run("cd && echo " + w.Invite + " >invite.txt\n" + commands(1))
	first := w.awaitPing("box")
	s.host.AwaitPing(w.staging().Self.IPv4)
	t.Log(s.command("docker exec tunneld tunneld doctor").Try().Stdout)
	s.run("docker stop tunneld && docker rm tunneld")
	assert.Equal(t, before, s.host.NetworkState())
	s.run("cd\n" + commands(1))
	assert.Equal(t, first.ID, w.awaitPing("box").ID, "a new container on the old volume")
	s.run("docker rm --force tunneld")

	t.Log("a rendezvous")
	s.run(strings.ReplaceAll(commands(3), "vps.example.com", s.host.Addr.String()))
	var locator string
	w.Await("the locator", func() bool {
		locator = strings.TrimSpace(s.run("docker logs rendezvous"))
		return locator != ""
	})
	s.host.Router.Host("neighbour").Boot().HostSession("--rendezvous", locator)
	s.run("docker rm --force rendezvous")

	t.Log("rootless, with an interface in the container's own network")
	user := s.user()
	user.run("podman load --input /built/image.tar && echo " + w.Invite + " >invite.txt\n" + commands(2))
	w.awaitPing("pod")
	t.Log(user.command("podman exec tunneld tunneld doctor").Try().Stdout)

	t.Log("rootless, in userspace mode with no privilege at all")
	user.run(commands(4))
	w.awaitPing("proxy")
	assert.Contains(t, user.run("curl -fsS --proxy socks5h://127.0.0.1:1080 http://staging:8080/"), "image.tar")
}

func TestCompose(t *testing.T) {
	w := newWorld(t)
	s := w.withPodman("box")
	s.write("/srv/web/compose.yaml", recipe(t, "compose.yaml"))
	s.write("/srv/web/invite.txt", w.staging().Invite("--uses", "1"))
	s.run("exec podman system service --time=0 unix:///run/engine.sock >/tmp/log 2>&1 &")
	w.Await("the engine", func() bool { return s.command("test -S /run/engine.sock").Try().Status == 0 })
	const compose = "cd /srv/web && DOCKER_HOST=unix:///run/engine.sock docker-compose "

	s.run(compose + "up --wait")
	first := w.awaitHello("web")
	assert.Contains(t, s.run(compose+"exec -T app wget -qO- http://staging:8080/"), "image.tar", "the app reaches a member by name")

	s.run(compose + "down && " + compose + "up --wait")
	assert.Equal(t, first.ID, w.awaitHello("web").ID, "the invite is spent, and the volume has the member")
}

func TestKubernetesSidecar(t *testing.T) {
	w := newWorld(t)
	s := w.withPodman("node")
	invite := base64.StdEncoding.EncodeToString([]byte(w.staging().Invite("--ephemeral", "--uses", "1000", "--ttl", "30d")))
	s.write("/srv/web.yaml", fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {name: tunneld}, data: {invite: %q}}\n---\n%s",
		invite, recipe(t, "kubernetes.yaml")))

	s.run("podman kube play /srv/web.yaml")
	w.awaitHello("web")
	// podman has no readiness probes, so this asks what the kubelet would.
	const pod = "podman inspect --format '{{.NetworkSettings.IPAddress}}{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}' web-pod-tunneld"
	s.run("curl -fsS http://$(" + pod + "):9107/v1/ready")
	const asApp = "nsenter --net --target $(podman inspect --format '{{.State.Pid}}' web-pod-app) env $(podman exec web-pod-app env | grep ALL_PROXY) "
	assert.Contains(t, s.run(asApp+"curl -fsS http://staging:8080/"), "image.tar")

	s.run("podman kube down /srv/web.yaml")
	assert.Empty(t, w.staging().Status().Peers, "a pod that ends leaves the session")
}
