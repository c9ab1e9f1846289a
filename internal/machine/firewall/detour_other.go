//go:build !linux

package firewall

import (
	"context"
	"errors"
	"net/netip"
)

// A Detour exists only on Linux.
type Detour struct{}

// Close does nothing.
func (*Detour) Close() error { return nil }

// StandIn needs Linux.
func StandIn(netip.AddrPort) (*Detour, error) { return nil, errors.ErrUnsupported }

// Divert needs Linux.
func Divert(string, uint16) (*Detour, error) { return nil, errors.ErrUnsupported }

// Lend needs Linux.
func Lend(netip.Addr, uint16, []string) (*Detour, error) { return nil, errors.ErrUnsupported }

// WatchBridges finds none.
func WatchBridges(context.Context, func([]string)) error { return nil }

// Intended knows of no servers.
func (*Detour) Intended() []netip.Addr { return nil }
