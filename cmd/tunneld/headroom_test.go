package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestHeadroomShrinksAsTheHeapGrows(t *testing.T) {
	for live, percent := range map[uint64]int{0: 100, 8 << 20: 100, 32 << 20: 50, 1 << 30: 25} {
		assert.Equal(t, percent, gcPercent(live), live)
	}
}
