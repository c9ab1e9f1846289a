package policy

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"tunneld/internal/base/spelling"
)

var errTooLarge = fmt.Errorf("the policy has more than %d MiB; shorten it with groups and tags", MaxSize>>20)

// Read returns the text of a policy file, which is UTF-8 unless it starts with
// the byte order mark of UTF-16.
func Read(file io.Reader) (string, error) {
	decoded := transform.NewReader(file, unicode.BOMOverride(unicode.UTF8.NewDecoder()))
	text, err := io.ReadAll(io.LimitReader(decoded, MaxSize+1))
	if len(text) > MaxSize {
		return "", errTooLarge
	}
	return string(text), err
}

// A word is a key or a value, and where it stands.
type word struct {
	text string
	line int
}

// A field is a key with its list of values. A lone value is a list of one.
type field struct {
	key    word
	values []word
}

// A section is the options, the groups, a rule, an approval or a test.
type section struct {
	name   word
	fields []field
}

func (s section) heading() string {
	if s.name.text == "options" {
		return "[options]"
	}
	return "[[" + s.name.text + "]]"
}

// A scanner turns TOML into sections. It walks go-toml's syntax tree, because
// decoding into a struct would lose the line of each value.
type scanner struct {
	parser   unstable.Parser
	newlines []int // offsets
	sections []section
	problems Problems
}

// scan reports whether it could read to the end.
func (s *scanner) scan(source string) bool {
	data := []byte(source)
	for i, c := range data {
		if c == '\n' {
			s.newlines = append(s.newlines, i)
		}
	}
	headed := false
	for s.parser.Reset(data); !s.problems.full() && s.parser.NextExpression(); {
		switch e := s.parser.Expression(); {
		case e.Kind != unstable.KeyValue:
			headed = true
			s.heading(s.key(e), e.Kind)
		case headed:
			s.field(s.key(e), e.Value())
		default:
			s.inline(s.key(e), e.Value())
		}
	}
	if err, ok := errors.AsType[*unstable.ParserError](s.parser.Error()); ok {
		line := s.lineAt(min(cap(data)-cap(err.Highlight), len(data)-1))
		s.problems.add(line, "%s", explainSyntax(err, strings.SplitN(source, "\n", line+1)[line-1]))
		return false
	}
	return !s.problems.full()
}

func explainSyntax(err *unstable.ParserError, line string) string {
	if mishap := spelling.Mishap(line); mishap != "" {
		return mishap
	}
	return fmt.Sprintf(`this is not TOML (%.200s); a line looks like: from = ["laptop", "desk"]`, err.Message)
}

func (s *scanner) lineAt(offset int) int {
	before, _ := slices.BinarySearch(s.newlines, offset)
	return before + 1
}

func (s *scanner) key(n *unstable.Node) (key word) {
	var parts []string
	for it := n.Key(); it.Next(); {
		parts, key.line = append(parts, fold(string(it.Node().Data))), s.lineAt(int(it.Node().Raw.Offset))
	}
	key.text = strings.Join(parts, ".")
	return key
}

func (s *scanner) begin(name word) { s.sections = append(s.sections, section{name: name}) }

func (s *scanner) heading(name word, kind unstable.Kind) {
	if kind == unstable.Table && (name.text == "allow" || name.text == "approve" || name.text == "test") {
		s.problems.add(name.line, "[%s] needs double brackets; did you mean [[%[1]s]]?", name.text)
	}
	s.begin(name)
}

// inline takes a section that is written as a key before the first heading.
func (s *scanner) inline(name word, value *unstable.Node) {
	if group, ok := strings.CutPrefix(name.text, "groups."); ok {
		s.begin(word{"groups", name.line})
		s.field(word{group, name.line}, value)
		return
	}
	for _, table := range items(value) {
		if table.Kind != unstable.InlineTable {
			s.problems.add(name.line, "%.40q must stand under [options], [groups], [[allow]] or [[test]]", name.text)
			return
		}
		s.begin(word{name.text, max(name.line, s.lineAt(int(table.Raw.Offset)))})
		for it := table.Children(); it.Next(); {
			s.field(s.key(it.Node()), it.Node().Value())
		}
	}
}

func (s *scanner) field(key word, value *unstable.Node) {
	f := field{key: key}
	for _, item := range items(value) {
		line := max(key.line, s.lineAt(int(item.Raw.Offset)))
		if item.Kind == unstable.Array || item.Kind == unstable.InlineTable {
			s.problems.add(line, `%.40q is nested too deep: it takes one flat list, such as ["a", "b"]`, key.text)
			continue
		}
		f.values = append(f.values, word{string(item.Data), line})
	}
	last := &s.sections[len(s.sections)-1]
	last.fields = append(last.fields, f)
}

func items(value *unstable.Node) (list []*unstable.Node) {
	if value.Kind != unstable.Array {
		return []*unstable.Node{value}
	}
	for it := value.Children(); it.Next(); {
		list = append(list, it.Node())
	}
	return list
}
