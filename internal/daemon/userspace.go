package daemon

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"tunneld/internal/api"
	"tunneld/internal/machine/userspace"
	"tunneld/internal/session/store"
)

// maxExposed is how many ports a member may expose, for each of TCP and UDP.
const maxExposed = 256

var errHasInterface = errors.New("there is no need to expose a port here: this daemon has a network interface, " +
	"so peers already reach any service that listens on its virtual address or on all addresses, as far as the policy allows")

// InUserspace keeps only m's sockets, so that the daemon needs no privilege and
// leaves the interfaces, routes, firewall and resolver alone.
func (m Machine) InUserspace() Machine {
	return Machine{
		Network:      m.Network,
		Proxy:        m.Proxy,
		DefaultRoute: m.DefaultRoute,
		DialOutside:  m.DialOutside,
		Upstream:     m.Upstream,
		Stack:        new(userspace.Stack),
		CheckDevice:  func(string) error { return nil },
	}
}

// openExposed waits for a node to have started, because only then has the store
// dropped the ports of an earlier membership.
func (d *daemon) openExposed() {
	if d.Machine.Stack == nil {
		return
	}
	prefs, err := d.store.Prefs()
	if err != nil {
		d.Log.Warn("no port is exposed", "reason", err)
	}
	d.Machine.Stack.Expose(prefs.Exposed, prefs.ExposedUDP)
}

func (d *daemon) handleUserspace(l *api.Listener) {
	api.SetProxy.Handle(l, change(d, d.setProxy))
	api.ListExposed.Handle(l, d.listExposed)
	api.Expose.Handle(l, d.editExposed(d.expose))
	api.Unexpose.Handle(l, d.editExposed(unexpose))
}

func (d *daemon) listExposed(context.Context, api.None) (api.Exposed, error) {
	if d.Machine.Stack == nil {
		return api.Exposed{}, errHasInterface
	}
	prefs, err := d.store.Prefs()
	return api.Exposed{Ports: exposures(prefs.Exposed, false), UDPPorts: exposures(prefs.ExposedUDP, true)}, err
}

func exposures(ports map[uint16]uint16, udp bool) []api.Exposure {
	list := []api.Exposure{}
	for _, port := range slices.Sorted(maps.Keys(ports)) {
		list = append(list, api.Exposure{Port: port, LocalPort: ports[port], UDP: udp})
	}
	return list
}

func (d *daemon) editExposed(edit func(ports map[uint16]uint16, e api.Exposure) error) handler[api.Exposure, api.Exposed] {
	return change(d, func(ctx context.Context, e api.Exposure) (none api.Exposed, err error) {
		if d.Machine.Stack == nil {
			return none, errHasInterface
		}
		if _, _, err := d.membership(); err != nil {
			return none, err
		}
		prefs, err := d.store.Prefs()
		if err != nil {
			return none, err
		}
		tcp, udp := map[uint16]uint16{}, map[uint16]uint16{}
		maps.Copy(tcp, prefs.Exposed)
		maps.Copy(udp, prefs.ExposedUDP)
		ports := tcp
		if e.UDP {
			ports = udp
		}
		if err := edit(ports, e); err != nil {
			return none, err
		}
		if err := d.store.UpdatePrefs(func(p *store.Prefs) { p.Exposed, p.ExposedUDP = tcp, udp }); err != nil {
			return none, err
		}
		d.Machine.Stack.Expose(tcp, udp)
		return d.listExposed(ctx, api.None{})
	})
}

func (d *daemon) expose(ports map[uint16]uint16, e api.Exposure) error {
	if e.LocalPort == 0 {
		e.LocalPort = e.Port
	}
	ports[e.Port] = e.LocalPort
	switch {
	case e.Port == 0:
		return api.Errorf(api.CodeInvalid, "name a port from 1 to 65535")
	case len(ports) > maxExposed:
		return fmt.Errorf("at most %d ports can be exposed; free one with `tunneld expose remove PORT`", maxExposed)
	case e.UDP:
		return nil
	}
	return checkProxyHidden(ports, d.proxyAddress())
}

func unexpose(ports map[uint16]uint16, e api.Exposure) error {
	if _, ok := ports[e.Port]; !ok {
		return fmt.Errorf("port %d is not exposed; see `tunneld expose list`", e.Port)
	}
	delete(ports, e.Port)
	return nil
}

func checkProxyHidden(exposed map[uint16]uint16, proxy netip.AddrPort) error {
	for _, local := range exposed {
		if local == proxy.Port() {
			return fmt.Errorf("port %d cannot be both exposed and the proxy's, or peers could act as this machine; choose another for one of them", local)
		}
	}
	return nil
}
