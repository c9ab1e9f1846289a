package main

import (
	"errors"
	"net"

	"github.com/spf13/cobra"
)

func metricsFlag(cmd *cobra.Command, address *string) {
	cmd.Flags().Var(parsed(address, "", parseMetricsAddress), "metrics",
		"serve Prometheus metrics to all who can reach this TCP `address`, such as 127.0.0.1:9107")
}

// parseMetricsAddress keeps a port alone on loopback.
func parseMetricsAddress(text string) (string, error) {
	if _, err := parsePort(text); err == nil {
		return net.JoinHostPort("127.0.0.1", text), nil
	}
	address, err := parseListenAddress(text)
	if err != nil {
		return "", errors.New("want an address of this machine and a port from 1 to 65535, such as 127.0.0.1:9107, or :9107 for every address")
	}
	return address, nil
}
