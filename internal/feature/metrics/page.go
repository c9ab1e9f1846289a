package metrics

import (
	"fmt"

	vm "github.com/VictoriaMetrics/metrics"

	"tunneld/internal/api"
	"tunneld/internal/base/tally"
	"tunneld/internal/feature/status"
	"tunneld/rendezvous"
)

// A Page is the answer to one scrape.
type Page struct{ set *vm.Set }

func (p Page) counter(value uint64, name string, labels ...any) {
	p.set.NewCounter("tunneld_" + fmt.Sprintf(name, labels...)).Set(value)
}

func (p Page) gauge(value int, name string, labels ...any) {
	p.set.NewGauge("tunneld_"+fmt.Sprintf(name, labels...), nil).Set(float64(value))
}

// Daemon fills the page for a daemon, with any rendezvous inside it.
func (p Page) Daemon(m *Meter, g status.Gauges) {
	p.standing(g)
	p.traffic("tunnel", "", &m.Tunnel)
	p.traffic("path", `,path="direct"`, &m.Direct)
	p.traffic("path", `,path="relay"`, &m.Relay)
	for method := range m.Rounds {
		for result := range m.Rounds[method] {
			p.counter(m.Rounds[method][result].Load(), "punch_rounds_total{method=%q,result=%q}", tally.Method(method), tally.Result(result))
		}
	}
	for reason, n := range m.filterDrops() {
		p.dropped(n, "filter", reason)
	}
	p.drops(&m.Counters, false)
	p.Rendezvous(&m.Counters, g.Rendezvous)
}

// Rendezvous fills the page for a rendezvous.
func (p Page) Rendezvous(c *tally.Counters, census rendezvous.Census) {
	p.gauge(census.Sessions, "rendezvous_sessions")
	p.gauge(census.Members, "rendezvous_members")
	p.gauge(census.UDPBindings, `rendezvous_bindings{transport="udp"}`)
	p.gauge(census.TCPBindings, `rendezvous_bindings{transport="tcp"}`)
	p.counter(c.Relayed.Bytes.Load(), "relay_bytes_total")
	p.counter(c.Relayed.Packets.Load(), "relay_packets_total")
	p.drops(c, true)
}

func (p Page) standing(g status.Gauges) {
	one := map[bool]int{true: 1}
	p.gauge(one[g.Up], "up")
	p.gauge(one[g.Ready], "ready")
	p.gauge(g.Members, "members")
	for _, path := range []api.Path{api.PathDirect, api.PathRelay, api.PathIdle, api.PathUnreachable} {
		p.gauge(g.Peers[path], "peers{path=%q}", path)
	}
	p.gauge(g.Servers, "servers")
	p.gauge(g.ServersUDP, `servers_connected{transport="udp"}`)
	p.gauge(g.ServersTCP, `servers_connected{transport="tcp"}`)
}

func (p Page) traffic(prefix, moreLabels string, d *tally.Duplex) {
	for direction, flow := range map[string]*tally.Flow{"rx": &d.Rx, "tx": &d.Tx} {
		p.counter(flow.Bytes.Load(), "%s_bytes_total{direction=%q%s}", prefix, direction, moreLabels)
		p.counter(flow.Packets.Load(), "%s_packets_total{direction=%q%s}", prefix, direction, moreLabels)
	}
}

// drops adds either the relay's reasons or all the others.
func (p Page) drops(c *tally.Counters, relay bool) {
	for i := range c.Drops {
		if reason := tally.Reason(i); (reason.Layer() == tally.RelayLayer) == relay {
			p.dropped(c.Drops[i].Load(), reason.Layer(), reason)
		}
	}
}

func (p Page) dropped(n uint64, layer string, reason fmt.Stringer) {
	p.counter(n, "dropped_packets_total{layer=%q,reason=%q}", layer, reason)
}
