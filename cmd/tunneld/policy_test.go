package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestAtTakesWhatTheLogShows(t *testing.T) {
	noon := time.Date(2026, 3, 1, 12, 0, 0, 0, time.Local)
	for text, want := range map[string]moment{
		"2026-03-01 12:00:00":            {Time: noon},
		"2026-03-01 12:00":               {Time: noon},
		noon.UTC().Format(time.RFC3339):  {Time: noon},
		"3fa9c1":                         {Hash: "3fa9c1"},
		"12 bytes, SHA-256 3fa9c1d20b7e": {Hash: "3fa9c1d20b7e"},
	} {
		var got moment
		assert.NoError(t, got.Set(text))
		assert.True(t, want.Time.Equal(got.Time) && want.Hash == got.Hash, text)
	}
	for _, text := range []string{"", "3fa", "yesterday", "2026-13-01"} {
		assert.ErrorContains(t, new(moment).Set(text), "give a time", text)
	}
}
