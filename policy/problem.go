package policy

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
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

// suggest returns a clause that offers the nearest valid spelling, if any.
func suggest(word string, valid iter.Seq[string]) string {
	word = word[:min(len(word), 2*maxLabel)]
	nearest, least := "", 0
	for v := range valid {
		d := levenshtein.ComputeDistance(word, v)
		if nearest == "" || d < least || d == least && v < nearest {
			nearest, least = v, d
		}
	}
	switch {
	case nearest == "":
		return ""
	case least > max(2, len(word)/2):
		return fmt.Sprintf("; the nearest is %q", nearest)
	}
	return fmt.Sprintf("; did you mean %q?", nearest)
}

func suggestOf(word string, valid ...string) string { return suggest(word, slices.Values(valid)) }

func fold(text string) string { return strings.ToLower(strings.TrimSpace(text)) }
