package transfer

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// A Renaming is a path on this machine, and the one under which it is sent.
type Renaming struct{ From, To string }

var control = regexp.MustCompile(`\p{Cc}`)

// sendable returns, for the names in one folder, those that a receiver takes.
// A control character becomes "_", and a name that is too long is cut. A number
// keeps the result apart from the others, and is the same at each attempt.
func sendable(names []string) []string {
	var odd []int
	taken := make(map[string]bool, len(names))
	for i, name := range names {
		if taken[name] = true; len(name) > MaxName || control.MatchString(name) {
			odd = append(odd, i)
		}
	}
	slices.SortFunc(odd, func(a, b int) int { return strings.Compare(names[a], names[b]) })
	names = slices.Clone(names)
	for _, i := range odd {
		plain := control.ReplaceAllString(names[i], "_")
		name := fit(plain, "")
		for n := 2; taken[name]; n++ {
			name = fit(plain, fmt.Sprint("~", n))
		}
		names[i], taken[name] = name, true
	}
	return names
}

// fit cuts name so that suffix has room after it.
func fit(name, suffix string) string {
	if room := MaxName - len(suffix); len(name) > room {
		name = strings.ToValidUTF8(name[:room], "")
	}
	return name + suffix
}
