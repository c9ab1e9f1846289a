package node

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"tunneld/internal/feature/doctor"
	"tunneld/internal/session/store"
)

func TestDoctorWaitsForANodeThatHasJustStarted(t *testing.T) {
	simulate(t, func(w *world) {
		_, a, _ := w.twoHomes(store.Hosting{})
		a.down()
		a.resume()
		verdicts := make(map[doctor.Topic]doctor.Verdict)
		for _, finding := range a.Examine(w.Context()) {
			verdicts[finding.Topic] = finding.Verdict
		}
		assert.Equal(w, doctor.VerdictOK, verdicts[doctor.TopicUDP])
		assert.Equal(w, doctor.VerdictOK, verdicts[doctor.TopicServer])
	})
}
