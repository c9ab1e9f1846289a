package main

import (
	"errors"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
)

// The relay limits that make sense, in bytes a second.
const minRelayLimit, maxRelayLimit = 8e3, 125e9

var rateText = regexp.MustCompile(`^([0-9.]+) *(?i:([kmg]i?)?)((?i:bits?|bytes?)|[bB])(?i:/s|ps)?$`)

// relayFlags adds the flags that every rendezvous has, embedded or not.
func relayFlags(cmd *cobra.Command, listenTCP *string, limit *int64) {
	cmd.Flags().Var(parsed(listenTCP, "", parseListenAddress), "listen-tcp",
		"TCP `address` for members whose UDP is blocked, such as :443 (default the UDP port's number, 6108)")
	cmd.Flags().Var(parsed(limit, "", parseRelayLimit), "relay-limit",
		"`rate` at which each member may send through the relay, such as 20Mbit/s or 2MB/s (default none)")
}

// parseListenAddress also takes a port alone.
func parseListenAddress(text string) (string, error) {
	host, port, err := net.SplitHostPort(text)
	if err != nil {
		port = text
	}
	_, badHost := netip.ParseAddr(host)
	if _, err := parsePort(port); err != nil || host != "" && badHost != nil && !hostName.MatchString(host) {
		return "", errors.New("want a port from 1 to 65535, after any address of this machine, such as :443 or 192.0.2.1:443")
	}
	return net.JoinHostPort(host, port), nil
}

// parseRelayLimit returns bytes a second, and -1 for none. A small b is a bit.
func parseRelayLimit(text string) (int64, error) {
	if text == "0" || strings.EqualFold(text, "none") {
		return -1, nil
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
	if err != nil || rate < minRelayLimit || rate > maxRelayLimit {
		return 0, wrong
	}
	return int64(rate), nil
}
