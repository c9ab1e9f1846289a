package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func FuzzParseDuration(f *testing.F) {
	for text, want := range map[string]time.Duration{
		"90s": 90 * time.Second, "7d": 7 * day, "7D": 7 * day, "1.5d": 36 * time.Hour, "1d12h": 36 * time.Hour,
		"2w": 14 * day, "1w2d3h": 9*day + 3*time.Hour, "w": 0, "1d1w": 0, "5215w": 0,
		"": 0, "7": 0, "d": 0, "1d2": 0, "0s": 0, "-1h": 0, "1d-1h": 0, "213504d": 0, "99999999999d": 0,
	} {
		got, err := parseDuration(text)
		assert.Equal(f, want, got, text)
		assert.Equal(f, want == 0, err != nil, text)
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if d, err := parseDuration(text); err == nil {
			assert.Positive(t, d)
			assert.LessOrEqual(t, d, maxDuration)
		}
	})
}
