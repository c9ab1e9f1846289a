package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"

	"tunneld/internal/base/spelling"
)

// maxConfig is the most bytes in the file of a set-up.
const maxConfig = 64 << 10

// A configEntry is a key of the daemon's file, with its values as a flag would take them.
type configEntry struct {
	line   int
	key    string
	values []string
	list   bool
}

// parseConfig walks go-toml's syntax tree, which has the lines. Its errors begin with one.
func parseConfig(data []byte) (entries []configEntry, err error) {
	lineAt := func(offset int) int { return 1 + bytes.Count(data[:offset], []byte("\n")) }
	seen := map[string]int{}
	var parser unstable.Parser
	for parser.Reset(data); parser.NextExpression(); {
		expression := parser.Expression()
		var e configEntry
		var parts []string
		for it := expression.Key(); it.Next(); {
			parts, e.line = append(parts, string(it.Node().Data)), lineAt(int(it.Node().Raw.Offset))
		}
		e.key = strings.ToLower(strings.Join(parts, "."))
		switch {
		case expression.Kind != unstable.KeyValue:
			return nil, fmt.Errorf("line %d: this file has no tables; remove the heading", e.line)
		case seen[e.key] != 0:
			return nil, fmt.Errorf("line %d: %.40q is on line %d too; keep one", e.line, e.key, seen[e.key])
		case !e.read(expression.Value()):
			return nil, fmt.Errorf("line %d: %.40q takes text, a number, true or false, or a list of those", e.line, e.key)
		}
		entries, seen[e.key] = append(entries, e), e.line
	}
	if bad, ok := errors.AsType[*unstable.ParserError](parser.Error()); ok {
		line := lineAt(min(cap(data)-cap(bad.Highlight), len(data)-1))
		return nil, fmt.Errorf("line %d: %s", line, cmp.Or(spelling.Mishap(strings.Split(string(data), "\n")[line-1]),
			fmt.Sprintf(`this is not TOML (%.200s); a line looks like: name = "nas"`, bad.Message)))
	}
	return entries, parser.Error()
}

// read reports whether the value is one that a flag could have.
func (e *configEntry) read(value *unstable.Node) bool {
	switch kind := value.Kind; {
	case kind == unstable.String, kind == unstable.Integer, kind == unstable.Bool:
		e.values = append(e.values, strings.TrimSpace(string(value.Data)))
		return true
	case kind != unstable.Array || e.list:
		return false
	}
	e.list = true
	for it := value.Children(); it.Next(); {
		if !e.read(it.Node()) {
			return false
		}
	}
	return true
}
