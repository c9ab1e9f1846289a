// Package spelling guesses what a user meant to write.
package spelling

import (
	"fmt"
	"iter"

	"github.com/agnivade/levenshtein"
)

// maxWord is how much of a word is compared.
const maxWord = 126

// Nearest returns the valid word that takes the fewest edits, or "" if there is none.
func Nearest(word string, valid iter.Seq[string]) (nearest string, edits int) {
	word = word[:min(len(word), maxWord)]
	for v := range valid {
		d := levenshtein.ComputeDistance(word, v)
		if nearest == "" || d < edits || d == edits && v < nearest {
			nearest, edits = v, d
		}
	}
	return nearest, edits
}

// Suggest returns a clause that offers the nearest valid word, if any.
func Suggest(word string, valid iter.Seq[string]) string {
	switch nearest, edits := Nearest(word, valid); {
	case nearest == "":
		return ""
	case edits > max(2, min(len(word), maxWord)/2):
		return fmt.Sprintf("; the nearest is %q", nearest)
	default:
		return fmt.Sprintf("; did you mean %q?", nearest)
	}
}
