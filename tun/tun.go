// Package tun makes the network interface through which applications reach the
// tunnel: a TUN device with its addresses and routes.
//
// The interface lives exactly as long as its file descriptor, and its addresses
// and routes go with it. So there is nothing to undo after Close or a crash.
package tun

import (
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"sync"

	wgtun "golang.zx2c4.com/wireguard/tun"
)

// The range of Config.MTU. Below minMTU the kernel takes IPv6 off an interface.
const (
	minMTU = 1280
	maxMTU = 9000
)

// Open and Check wrap these in errors that say what to do next.
var (
	ErrPermission  = errors.New("no permission to create a network interface")
	ErrUnavailable = errors.New("TUN interfaces are not available")
	errNameTaken   = errors.New("the interface name is taken")
	ErrInvalidName = errors.New("invalid interface name")
)

// ErrGone means that something deleted or renamed an interface.
var ErrGone = errors.New("the interface is gone")

// Config describes an interface.
type Config struct {
	Name string
	MTU  int
	// Addrs are the interface's addresses. Each one's prefix is routed to the
	// interface: 10.201.0.2/16 brings a route for 10.201.0.0/16. IPv6 ones are
	// left out on a machine that has IPv6 turned off.
	Addrs []netip.Prefix
	// NoOffload turns off checksum and segmentation offloads, so that every
	// read and write moves one finished packet.
	NoOffload bool
}

func (c Config) validate() error {
	if c.MTU < minMTU || c.MTU > maxMTU {
		return fmt.Errorf("an MTU of %d is out of range: choose one from %d to %d", c.MTU, minMTU, maxMTU)
	}
	for _, addr := range c.Addrs {
		if !addr.IsValid() || !addr.Addr().IsGlobalUnicast() {
			return fmt.Errorf("%s cannot be the address of an interface", addr)
		}
	}
	return validateName(c.Name)
}

// validName is narrower than the kernel's rule, which would expand "%d" and
// lets in names that shells and firewall rules misread.
var validName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,14}$`)

func validateName(name string) error {
	// The two reserved names are folders of /proc/sys/net/ipv4/conf.
	if !validName.MatchString(name) || name == "all" || name == "default" {
		return fmt.Errorf("%w %.40q: give --interface a name like tunnel0, of up to 15 letters, digits, '-', '_' and '.'",
			ErrInvalidName, name)
	}
	return nil
}

// An Interface is a TUN device that is up and configured.
type Interface struct {
	wgtun.Device
	config Config
	events chan wgtun.Event
	close  func() error
}

func newInterface(device wgtun.Device, c Config, remove func()) *Interface {
	events := make(chan wgtun.Event, 1)
	events <- wgtun.EventUp
	return &Interface{device, c, events, sync.OnceValue(func() error {
		close(events)
		defer remove()
		return device.Close()
	})}
}

// CarryTrains reports that Read and Write move no trains, only ordinary packets.
//
// Deprecated: a mux.Tunnel moves long runs of segments without it.
func (*Interface) CarryTrains(func(packet []byte) bool) bool { return false }

// Unwrap is how a mux.Tunnel gets at the kernel's queues. It returns i.Device if outer is
// i. A type that only embeds i is returned as it is, so that its own Read and Write are used.
func (i *Interface) Unwrap(outer wgtun.Device) wgtun.Device {
	if outer == wgtun.Device(i) {
		return i.Device
	}
	return outer
}

// Events yields one EventUp, and is closed by Close. The link is not watched.
func (i *Interface) Events() <-chan wgtun.Event { return i.events }

// Close ends a blocked Read, and returns once the interface, its addresses and
// its routes are gone. It may be called more than once.
func (i *Interface) Close() error { return i.close() }
