package roster

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"tunneld/identity"
)

const maxLabel = 63

// fold gives a name or tag the form in which it is stored.
func fold(name string) string { return strings.ToLower(strings.TrimSpace(name)) }

func notAlphanumeric(r rune) bool { return (r < 'a' || r > 'z') && (r < '0' || r > '9') }

func checkLabel(name string) error {
	if name == "" || len(name) > maxLabel || name[0] == '-' || name[len(name)-1] == '-' ||
		strings.ContainsFunc(name, func(r rune) bool { return r != '-' && notAlphanumeric(r) }) {
		return fmt.Errorf("%.80q will not do as a name or tag: use up to %d letters, digits and inner hyphens, as in %q",
			name, maxLabel, toLabel(name))
	}
	return nil
}

// checkName also refuses the words that have another meaning where a member's
// name may stand.
func checkName(name string) error {
	if isKeyword(name) {
		return fmt.Errorf("%q has a meaning of its own in commands or policy; choose another name", name)
	}
	if IsNumber(name) {
		return fmt.Errorf("programs would take %.80q for an address; choose another name, such as %q", name, toLabel(name))
	}
	return checkLabel(name)
}

// IsNumber reports whether the C library reads a label as an IPv4 address, and so
// never looks it up. Only the first release gave members such names.
func IsNumber(label string) bool {
	if digits, hex := strings.CutPrefix(label, "0x"); hex {
		return digits != "" && strings.Trim(digits, "0123456789abcdef") == ""
	}
	return label != "" && strings.Trim(label, "0123456789") == ""
}

func isKeyword(name string) bool { return name == "internet" || name == "localhost" || name == "off" }

// toLabel makes a DNS label from a machine's host name.
func toLabel(name string) string {
	name = fold(name)
	if first, _, _ := strings.Cut(name, "."); first != "" && !IsNumber(first) {
		name = first // the rest is a domain
	}
	name = strings.NewReplacer("'", "", "’", "").Replace(name)
	name = strings.Join(strings.FieldsFunc(name, notAlphanumeric), "-")
	if IsNumber(shorten(name, maxLabel)) {
		name = "node-" + name
	}
	return cmp.Or(shorten(name, maxLabel), "node")
}

func shorten(label string, size int) string {
	return strings.TrimRight(label[:min(len(label), size)], "-")
}

// nameFor returns the label, or else the first variant of it that is not taken.
func nameFor(id identity.ID, label string, taken func(string) bool) string {
	const numbered = 99 // after so many, the ID finds a free name at once
	name := label
	for n := 2; isKeyword(name) || IsNumber(name) || taken(name); n++ {
		suffix := "-" + strconv.Itoa(n)
		if n > numbered {
			suffix = "-" + id.Short() + strconv.Itoa(n-numbered)
		}
		name = shorten(label, maxLabel-len(suffix)) + suffix
	}
	return name
}

func (s *state) nameInUse(name string) bool { return s.names.has(Member{Name: name}) }

// nameKnown reports whether people, the policy or a record may take name for someone's.
func (s *state) nameKnown(name string) bool {
	_, inPolicy := s.policy.Names[name]
	return inPolicy || name == OwnMachines || s.nameInUse(name) || s.removedNames.has(Removal{Name: name}) ||
		s.zone.hasRecord(name) || s.zone.targeted[name]
}

// checkNewName checks a name that the host chose.
func (s *state) checkNewName(name string) error {
	if s.nameInUse(name) {
		return fmt.Errorf("a member is already named %s; choose another name, or rename or remove that member", name)
	}
	if s.zone.hasRecord(name) {
		return fmt.Errorf("a record is already named %s; choose another name, or run `tunneld dns remove %[1]s`", name)
	}
	return checkName(name)
}

// cleanTags returns tags folded and sorted, without repeats or "tag:".
func cleanTags(tags []string) (clean []string, err error) {
	if len(tags) > MaxTags {
		return nil, fmt.Errorf("a member can have %d tags at most", MaxTags)
	}
	for _, tag := range tags {
		tag = strings.TrimPrefix(fold(tag), "tag:")
		if err := checkLabel(tag); err != nil {
			return nil, err
		}
		clean = append(clean, tag)
	}
	slices.Sort(clean)
	return slices.Compact(clean), nil
}
