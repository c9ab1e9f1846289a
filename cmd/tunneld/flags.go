package main

import (
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"time"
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
	leadingDays = regexp.MustCompile(`^([0-9.]+)d(.*)$`)
	hostName    = regexp.MustCompile(`^(?i)([a-z0-9_-]{1,63}\.)*[a-z0-9_-]*[a-z][a-z0-9_-]*\.?$`)
)

// maxDuration keeps every time that follows from a flag far from overflow.
const maxDuration = 36500 * day

// parseDuration reads Go's durations, which may begin with days.
func parseDuration(text string) (time.Duration, error) {
	days, rest := "0", strings.ToLower(text)
	if m := leadingDays.FindStringSubmatch(rest); m != nil {
		days, rest = m[1], "0s"+m[2]
	}
	hourPerDay, errDays := time.ParseDuration(days + "h")
	d, err := time.ParseDuration(rest)
	if errDays != nil || err != nil {
		return 0, errors.New("want a time such as 30m, 12h or 7d")
	}
	total := 24*hourPerDay + d
	if hourPerDay > maxDuration/24 || d > maxDuration || total <= 0 || total > maxDuration {
		return 0, fmt.Errorf("want more than nothing and at most %dd", maxDuration/day)
	}
	return total, nil
}

// checkHosts vets and tidies the values of --advertise.
func checkHosts(hosts []string) error {
	for i, host := range hosts {
		host = strings.TrimSpace(host)
		if hosts[i] = host; checkHostPort(host) == nil {
			host, _, _ = net.SplitHostPort(host)
		} else {
			host = strings.Trim(host, "[]")
			hosts[i] = host
		}
		addr, err := netip.ParseAddr(host)
		if isAddr := err == nil && !addr.IsUnspecified(); !isAddr && !hostName.MatchString(host) {
			return fmt.Errorf("--advertise takes a name or an address that others can reach, with or without a port, not %q", hosts[i])
		}
	}
	return nil
}
