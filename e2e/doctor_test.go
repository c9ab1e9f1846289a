//go:build linux

package e2e

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
	"tunneld/internal/testing/lab"
)

// examine runs doctor, which must exit with status, and sorts its findings.
func examine(t *testing.T, h *lab.Host, status int) map[api.Topic]api.Finding {
	t.Helper()
	result := h.Tunneld("doctor", "--json").Try()
	require.Equal(t, status, result.Status, "%s%s", result.Stdout, result.Stderr)
	var diagnosis api.Diagnosis
	require.NoError(t, json.Unmarshal([]byte(result.Stdout), &diagnosis))
	findings := map[api.Topic]api.Finding{}
	for _, f := range diagnosis.Findings {
		assert.Equal(t, f.Verdict == api.VerdictOK, f.Fix == "", "a fix goes with every bad verdict: %v", f)
		findings[f.Topic] = f
	}
	return findings
}

func TestDoctorNamesTheNAT(t *testing.T) {
	t.Parallel()
	for kind, want := range map[lab.Kind]string{
		lab.Public:     "no NAT",
		lab.Cone:       "keeps one port.*other ports come in",
		lab.Home:       "keeps one port.*only replies",
		lab.Sequential: "counts off",
		lab.Random:     "random port",
	} {
		t.Run(string(kind), func(t *testing.T) {
			l := newLab(t)
			a := hostOnServer(l).Join(l.Host("a", kind))
			findings := examine(t, a.Host, 0)
			assert.Regexp(t, want, findings[api.TopicNAT].Text)
			assert.Equal(t, api.VerdictOK, findings[api.TopicUDP].Verdict)
			assert.Contains(t, findings[api.TopicMTU].Text, "1500")
			assert.Contains(t, findings[api.TopicServer].Text, "ms, by UDP")
			if lab.HasOtherUsers() {
				assert.Contains(t, a.Tunneld("doctor").AsNobody().Must(), findings[api.TopicNAT].Text)
			}
		})
	}
}

func TestDoctorInEveryState(t *testing.T) {
	l := newLab(t)
	h := l.Host("a", lab.Public)
	findings := examine(t, h, 1)
	assert.Contains(t, findings[api.TopicDaemon].Text, "No daemon")
	assert.Contains(t, findings[api.TopicIPv4].Text, h.Addr.String())

	n := h.Boot()
	assert.Contains(t, examine(t, h, 1)[api.TopicDaemon].Text, "no session")

	n.HostSession("--direct")
	findings = examine(t, h, 0)
	assert.Contains(t, findings[api.TopicUDP].Text, "no rendezvous")
	assert.Contains(t, findings[api.TopicPortMapping].Text, "public address")

	n.Tunneld("down").Must()
	assert.Contains(t, examine(t, h, 1)[api.TopicDaemon].Text, "is down")
}

func TestDoctorDoesNotVouchForADeadServer(t *testing.T) {
	l := newLab(t)
	session := hostOnServer(l)
	a := session.Join(l.Host("a", lab.Home))
	l.Cut(session.Host.Host, a.Host)
	l.Await("the server to be missed", func() bool {
		a.Ping(session.Host.Self.IPv4)
		return a.Tunneld("doctor").Try().Status != 0
	})
	assert.Contains(t, examine(t, a.Host, 1)[api.TopicServer].Text, "not connected")
}
