package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"tunneld/internal/base/spelling"
)

// MaxProblems is how many problems of one policy are reported.
const MaxProblems = 100

// A Problem is something wrong, or worth knowing, at a line of a policy.
type Problem struct {
	Line    int    `json:"line"` // from 1, or 0 for the whole file
	Message string `json:"message"`
}

func (p Problem) String() string {
	if p.Line == 0 {
		return p.Message
	}
	return fmt.Sprintf("line %d: %s", p.Line, p.Message)
}

// Problems is a list of up to MaxProblems.
type Problems []Problem

func (ps *Problems) add(line int, format string, args ...any) {
	if !ps.full() {
		*ps = append(*ps, Problem{line, fmt.Sprintf(format, args...)})
	}
}

func (ps Problems) full() bool { return len(ps) >= MaxProblems }

func (ps Problems) sorted() Problems {
	slices.SortStableFunc(ps, func(a, b Problem) int { return cmp.Compare(a.Line, b.Line) })
	return ps
}

func suggestOf(word string, valid ...string) string {
	return spelling.Suggest(word, slices.Values(valid))
}

func fold(text string) string { return strings.ToLower(strings.TrimSpace(text)) }
