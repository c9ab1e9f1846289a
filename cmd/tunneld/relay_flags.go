package main

import (
	"cmp"
	"errors"
	"net"
	"net/netip"

	"github.com/spf13/cobra"

	"tunneld/internal/base/settings"
)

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

// parseRelayLimit returns bytes a second, and -1 for none.
func parseRelayLimit(text string) (int64, error) {
	rate, err := settings.ParseRate(text)
	if err != nil {
		return 0, err
	}
	return cmp.Or(int64(rate), -1), nil
}
