//go:build !linux

package lans

import (
	"errors"
	"net/netip"
)

// Defend fails: only on Linux is there an interface to route into.
func Defend(string, Claim) (Overlap, error) { return Overlap{}, errors.ErrUnsupported }

// Reaches fails, as Defend does.
func Reaches(string, []netip.Prefix) (map[netip.Prefix]Reach, error) {
	return nil, errors.ErrUnsupported
}
