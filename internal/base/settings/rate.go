package settings

import (
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// A Rate is a limit in bytes a second, or 0 for none.
type Rate int64

// The limits that make sense.
const (
	MinRate Rate = 8e3
	MaxRate Rate = 125e9
)

var rateText = regexp.MustCompile(`^([0-9.]+) *(?i:([kmg]i?)?)((?i:bits?|bytes?)|[bB])(?i:/s|ps)?$`)

// ParseRate takes a small b for a bit.
func ParseRate(text string) (Rate, error) {
	if text == "0" || strings.EqualFold(text, "none") {
		return 0, nil
	}
	wrong := errors.New("want a rate from 64kbit/s to 1000Gbit/s, such as 20Mbit/s or 2MB/s, or none")
	parts := rateText.FindStringSubmatch(text)
	if parts == nil {
		return 0, wrong
	}
	rate, err := strconv.ParseFloat(parts[1], 64)
	rate *= map[string]float64{"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30}[strings.ToLower(parts[2])]
	if unit := parts[3]; unit == "b" || strings.HasPrefix(strings.ToLower(unit), "bit") {
		rate /= 8
	}
	if err != nil || rate < float64(MinRate) || rate > float64(MaxRate) {
		return 0, wrong
	}
	return Rate(math.Round(rate)), nil
}

func (r Rate) String() string {
	scale, unit := 1e3, "kbit/s"
	switch bits := 8 * r; {
	case bits == 0:
		return "none"
	case bits >= 1e9:
		scale, unit = 1e9, "Gbit/s"
	case bits >= 1e6:
		scale, unit = 1e6, "Mbit/s"
	}
	return strconv.FormatFloat(float64(8*r)/scale, 'f', -1, 64) + unit
}

// MarshalText implements [encoding.TextMarshaler].
func (r Rate) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (r *Rate) UnmarshalText(text []byte) (err error) {
	*r, err = ParseRate(string(text))
	return err
}
