package websock

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestFullQueueCountsDatagrams(t *testing.T) {
	q, batch := newQueue(), make([]byte, 2500)
	for range maxQueued/(recordHeader+len(batch)) + 2 {
		q.push(batch, 1000)
	}
	assert.EqualValues(t, 2*3, q.dropped.Load())
}
