package resolver

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/godbus/dbus/v5"
)

const (
	resolvedName = "org.freedesktop.resolve1"
	// resolvedUplinks lists the servers that systemd-resolved itself asks.
	resolvedUplinks = "/run/systemd/resolve/resolv.conf"
)

var resolvedStub = netip.MustParseAddr("127.0.0.53")

// byResolved reports whether programs ask systemd-resolved. That it runs proves
// nothing: a container may share its bus and not its stub.
func (c conf) byResolved() bool { return c.earlier()[0] == resolvedStub }

// A link is our interface, as systemd-resolved knows it. Its settings go with
// the interface, so a crash leaves none behind.
type link struct {
	manager dbus.BusObject
	index   int32
}

type linkServer struct {
	Family  int32
	Address []byte
}

type linkDomain struct {
	Name      string
	RouteOnly bool
}

func withLink(ctx context.Context, name string, use func(link) error) error {
	device, err := net.InterfaceByName(name)
	if err != nil {
		return err
	}
	bus, err := dbus.ConnectSystemBus(dbus.WithContext(ctx))
	if err != nil {
		return fmt.Errorf("cannot reach systemd-resolved: %w", err)
	}
	defer bus.Close()
	return use(link{bus.Object(resolvedName, "/org/freedesktop/resolve1"), int32(device.Index)}) //nolint:gosec // the kernel's is 32 bits
}

// call waits, while ctx lasts, for systemd-resolved to hear of a new interface.
func (l link) call(ctx context.Context, method string, args ...any) error {
	for {
		err := l.manager.CallWithContext(ctx, resolvedName+".Manager."+method, 0, append([]any{l.index}, args...)...).Err
		if refusal, _ := errors.AsType[dbus.Error](err); refusal.Name != resolvedName+".NoSuchLink" {
			return err
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func (l link) set(ctx context.Context, plan Plan) error {
	domains := []linkDomain{{Name: plan.Domain}}
	for _, zone := range slices.Concat(plan.ReverseZones, plan.Forwards) {
		domains = append(domains, linkDomain{zone, true})
	}
	if plan.Exclusive {
		domains = append(domains, linkDomain{".", true})
	}
	if err := l.call(ctx, "SetLinkDomains", domains); err != nil {
		return err
	}
	// Older versions lack these, and do not need them.
	_ = l.call(ctx, "SetLinkDefaultRoute", plan.Exclusive)
	_ = l.call(ctx, "SetLinkDNSSEC", "no")
	_ = l.call(ctx, "SetLinkDNSOverTLS", "no")
	_ = l.call(ctx, "SetLinkLLMNR", "no")
	return l.call(ctx, "SetLinkDNS", []linkServer{{syscall.AF_INET, plan.Addr.AsSlice()}})
}
