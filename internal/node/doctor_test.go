package node

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"tunneld/internal/api"
)

func TestDoctorWaitsForANodeThatHasJustStarted(t *testing.T) {
	simulate(t, func(w *world) {
		_, a, _ := w.twoHomes(api.HostOptions{})
		a.down()
		a.resume()
		verdicts := make(map[api.Topic]api.Verdict)
		for _, finding := range a.Examine(w.Context()) {
			verdicts[finding.Topic] = finding.Verdict
		}
		assert.Equal(w, api.VerdictOK, verdicts[api.TopicUDP])
		assert.Equal(w, api.VerdictOK, verdicts[api.TopicServer])
	})
}
