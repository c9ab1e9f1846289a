// Package compat holds each release to what earlier ones promised. Only tests
// import it.
//
// A test describes today's product as facts, one to a line, and compares them
// with a file of frozen ones. Facts may be added to that file, and never taken
// out. See docs/compatibility.md.
package compat

import (
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
)

var freeze = flag.Bool("freeze", false, "add new facts to the frozen ones")

// A Promise says whom a lost fact would fail.
type Promise string

// The promises.
const (
	Programs Promise = "a program written against a release works with every later one"
	Nodes    Promise = "nodes and servers of different releases work together"
	State    Promise = "what a release stored opens, whole, in every later one"
)

// Facts is a set of lines.
type Facts map[string]bool

// Add states a fact.
func (f Facts) Add(format string, args ...any) { f[fmt.Sprintf(format, args...)] = true }

func (f Facts) sorted() []string { return slices.Sorted(maps.Keys(f)) }

func (f Facts) without(other Facts) []string {
	return slices.DeleteFunc(f.sorted(), func(fact string) bool { return other[fact] })
}

// Hold fails the test unless today's facts are those frozen in the file. Under
// -freeze it adds the new ones, provided that none is lost.
func (p Promise) Hold(t testing.TB, path string, today Facts) {
	t.Helper()
	if err := p.check(path, today, *freeze); err != nil {
		t.Error(err)
	}
}

// Explain names the promise if the test has failed.
func (p Promise) Explain(t testing.TB) {
	if t.Failed() {
		t.Logf("This test holds the promise that %s. See docs/compatibility.md.", p)
	}
}

func (p Promise) check(path string, today Facts, add bool) error {
	text, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	frozen := Facts{}
	for line := range strings.Lines(string(text)) {
		frozen[strings.TrimRight(line, "\r\n")] = true
	}
	lost, fresh := frozen.without(today), today.without(frozen)
	switch {
	case len(lost) > 0:
		return fmt.Errorf("this breaks the promise that %s.\nSee docs/compatibility.md. Lost (-) and new (+), against %s:\n%s%s",
			p, path, lines("- ", lost), lines("+ ", fresh))
	case len(fresh) == 0:
		return nil
	case add:
		return os.WriteFile(path, []byte(lines("", today.sorted())), 0o644)
	}
	return fmt.Errorf("nothing is broken, but %s lacks these; run `make freeze` to promise them too:\n%s", path, lines("+ ", fresh))
}

func lines(prefix string, facts []string) string {
	var text strings.Builder
	for _, fact := range facts {
		text.WriteString(prefix + fact + "\n")
	}
	return text.String()
}
