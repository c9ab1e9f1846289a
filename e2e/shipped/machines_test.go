//go:build linux

package shipped

import (
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestCloudInit(t *testing.T) {
	w := newWorld(t)
	url, sum := w.published(built(t, "tunneld_1.0.0_"+runtime.GOARCH+".deb"))
	s := w.install("blank")
	s.write("/var/lib/cloud/seed/nocloud/meta-data", "instance-id: first\nlocal-hostname: web1\n")
	s.write("/var/lib/cloud/seed/nocloud/network-config", "config: disabled\n")
	s.write("/var/lib/cloud/seed/nocloud/user-data",
		strings.NewReplacer("INVITE", w.Invite, "PACKAGE_URL", url, "PACKAGE_SHA256", sum).Replace(recipe(t, "cloud-init.yaml")))
	s.host.Run("rm", "root/etc/cloud/cloud-init.disabled")

	s.boot()
	s.run("cloud-init schema --config-file /var/lib/cloud/seed/nocloud/user-data")
	status := s.command("cloud-init status --wait --long; cat /var/log/cloud-init-output.log").Try().Stdout
	assert.Regexp(t, `(?s)status: done.*DataSourceNoCloud.*errors: \[\]`, status)
	s.run("tunneld status --json | grep '\"ready\": *true'")
	w.awaitPing("web1")
}

func TestAnsibleChangesNothingTheSecondTime(t *testing.T) {
	w := newWorld(t)
	s := w.install("box").boot()
	s.write("/root/invite", w.staging().Invite("--uses", "1"))
	s.write("/root/hosts", "db1 ansible_connection=local ansible_python_interpreter=/usr/bin/python3\n")
	s.run("rm -r /var/lib/apt/lists/*") // a mirror's index only slows apt down
	play := "ansible-playbook -i /root/hosts /src/packaging/recipes/ansible.yml -e tunneld_invite_file=/root/invite" +
		" -e tunneld_deb=/built/tunneld_1.0.0_" + runtime.GOARCH + ".deb"

	assert.Regexp(t, `changed=5 +unreachable=0 +failed=0`, s.run(play))
	w.awaitPing("db1")
	const daemon = "systemctl show --property=MainPID tunneld"
	before := s.run(daemon)

	assert.Regexp(t, `changed=0 +unreachable=0 +failed=0`, s.run(play))
	assert.Equal(t, before, s.run(daemon))
}
