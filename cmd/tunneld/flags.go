package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"tunneld/internal/machine/websock"
)

// A value is a flag that a function parses, so that a bad one is wrong usage.
type value[T any] struct {
	to    *T
	parse func(string) (T, error)
	text  string // the default, for help
}

// parsed returns a flag that stores into to, starting with preset unless that is empty.
func parsed[T any](to *T, preset string, parse func(string) (T, error)) *value[T] {
	v := &value[T]{to: to, parse: parse}
	if preset != "" {
		if err := v.Set(preset); err != nil {
			panic(err)
		}
	}
	return v
}

func (v *value[T]) Set(text string) (err error) {
	v.text = strings.TrimSpace(text)
	*v.to, err = v.parse(v.text)
	return err
}

func (v *value[T]) String() string { return v.text }
func (v *value[T]) Type() string   { return "value" }

// between parses whole numbers from low to high.
func between[T int | uint16](low, high T) func(string) (T, error) {
	return func(text string) (T, error) {
		n, err := strconv.Atoi(text)
		if err != nil || n < int(low) || n > int(high) {
			return 0, fmt.Errorf("want a whole number from %d to %d", low, high)
		}
		return T(n), nil
	}
}

var (
	parsePort   = between[uint16](1, math.MaxUint16)
	leadingDays = regexp.MustCompile(`^(?:([0-9.]+)w)?(?:([0-9.]+)d)?(.*)$`)
	hostName    = regexp.MustCompile(`^(?i)([a-z0-9_-]{1,63}\.)*[a-z0-9_-]*[a-z][a-z0-9_-]*\.?$`)
)

// maxDuration keeps every time that follows from a flag far from overflow.
const maxDuration = 36500 * day

// parseDuration reads Go's durations, which may begin with weeks and days.
func parseDuration(text string) (time.Duration, error) {
	weeks, days, rest := "0", "0", strings.ToLower(text)
	if m := leadingDays.FindStringSubmatch(rest); m != nil && m[3] != rest {
		weeks, days, rest = cmp.Or(m[1], "0"), cmp.Or(m[2], "0"), "0s"+m[3]
	}
	hourPerWeek, errWeeks := time.ParseDuration(weeks + "h")
	hourPerDay, errDays := time.ParseDuration(days + "h")
	d, err := time.ParseDuration(rest)
	if errWeeks != nil || errDays != nil || err != nil {
		return 0, errors.New("want a time such as 30m, 12h or 7d")
	}
	total := 7*24*hourPerWeek + 24*hourPerDay + d
	if hourPerWeek > maxDuration/(7*24) || hourPerDay > maxDuration/24 || d > maxDuration || total <= 0 || total > maxDuration {
		return 0, fmt.Errorf("want more than nothing and at most %dd", maxDuration/day)
	}
	return total, nil
}

// checkHosts vets and tidies the values of --advertise.
func checkHosts(hosts []string) error {
	for i, host := range hosts {
		host = strings.TrimSpace(host)
		hosts[i] = host
		advertised, err := websock.ParseAdvertisement([]string{host})
		if err != nil {
			return fmt.Errorf("--advertise: %w", err)
		}
		switch {
		case len(advertised.Fronts) > 0:
			host = advertised.Hosts[0]
		case checkHostPort(host) == nil:
			host, _, _ = net.SplitHostPort(host)
		default:
			host = strings.Trim(host, "[]")
			hosts[i] = host
		}
		addr, err := netip.ParseAddr(host)
		if isAddr := err == nil && !addr.IsUnspecified(); !isAddr && !hostName.MatchString(host) {
			return fmt.Errorf("--advertise takes a name or an address that others can reach, with or without a port, or an https:// URL, not %q", hosts[i])
		}
	}
	return nil
}

// A list is a flag that may be repeated, and whose items commas may part.
type list[T any] struct {
	to    *[]T
	parse func(string) (T, error)
}

func listed[T any](to *[]T, parse func(string) (T, error)) list[T] { return list[T]{to, parse} }

func (l list[T]) Set(text string) error {
	for _, item := range slices.DeleteFunc(strings.Split(text, ","), func(item string) bool { return strings.TrimSpace(item) == "" }) {
		value, err := l.parse(item)
		if err != nil {
			return err
		}
		*l.to = append(*l.to, value)
	}
	return nil
}

func (list[T]) String() string { return "" }
func (list[T]) Type() string   { return listType }

const listType = "list"
