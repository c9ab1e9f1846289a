package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func FuzzParseEnd(f *testing.F) {
	zone := time.FixedZone("", 2*60*60)
	now := time.Date(2030, 3, 1, 12, 0, 0, 0, zone)
	for text, want := range map[string]time.Time{
		"never": {}, " Now": now, "2w": now.Add(14 * day),
		"2030-03-01": time.Date(2030, 3, 1, 23, 59, 59, 0, zone), "2030-03-01 17:00": now.Add(5 * time.Hour), "2030-03-01T17:00:00Z": now.Add(7 * time.Hour),
	} {
		got, err := parseEnd(text, now)
		assert.NoError(f, err, text)
		assert.True(f, want.Equal(got), "%s is %s", text, got)
		f.Add(text)
	}
	for text, want := range map[string]string{"": "WHEN is", "7": "WHEN is", "2030-02-30": "WHEN is", "2030-02-28": "has passed", "9999-01-01": "write never"} {
		_, err := parseEnd(text, now)
		assert.ErrorContains(f, err, want, text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if end, err := parseEnd(text, now); err == nil && !end.IsZero() {
			assert.WithinRange(t, end, now, now.Add(maxDuration))
		}
	})
}
