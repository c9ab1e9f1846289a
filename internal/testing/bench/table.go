//go:build linux

package main

import (
	"fmt"
	"slices"
)

// A column shows one figure of a measurement M.
type column[M any] struct {
	title  string
	figure func(M) float64
}

// A table prints its rows as they come, since each takes seconds to measure.
type table[M any] []column[M]

func (t table[M]) header() {
	fmt.Printf("%-24s", "")
	for _, c := range t {
		fmt.Printf("%16s", c.title)
	}
	fmt.Println()
}

// row prints the median of each figure.
func (t table[M]) row(label string, rounds ...M) {
	t.print(label, len(rounds), func(c column[M], i int) float64 { return c.figure(rounds[i]) })
}

// ratios compares round with round, so that the machine's drift cancels out.
func (t table[M]) ratios(label string, over, under []M) {
	t.print(label, len(over), func(c column[M], i int) float64 { return c.figure(over[i]) / c.figure(under[i]) })
}

func (t table[M]) print(label string, rounds int, figure func(column[M], int) float64) {
	fmt.Printf("%-24s", label)
	for _, c := range t {
		values := make([]float64, rounds)
		for i := range values {
			values[i] = figure(c, i)
		}
		slices.Sort(values)
		fmt.Printf("%16.2f", (values[(rounds-1)/2]+values[rounds/2])/2)
	}
	fmt.Println()
}
