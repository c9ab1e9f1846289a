// Package ports finds the firewall rules that close a node's own ports.
package ports

import (
	"context"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"tunneld/internal/api"
	"tunneld/internal/feature/doctor"
	"tunneld/internal/machine/firewall"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
	"tunneld/rendezvous"
)

// portsLife is how long a status reuses what was read of the firewall.
const portsLife = 5 * time.Second

// Config is what a Watcher needs.
type Config struct {
	Roster ledger.View
	// Conflicts lists the firewall rules that close any of ports.
	Conflicts func(ports []firewall.Port) ([]firewall.Conflict, error)
	// Own is the node's port, and Guests returns the guests', or 0.
	Own    uint16
	Guests func() uint16
	// Portal returns the TCP port at which strangers reach the self-service page, or 0.
	Portal func() uint16
	// Server returns the embedded rendezvous if there is one, and ListenTCP is its setting.
	Server    func(*roster.Roster) *rendezvous.Server
	ListenTCP string
}

// A Watcher has doctor tell of every port that is closed, and status of the vital ones.
type Watcher struct {
	Config

	mu      sync.Mutex
	read    time.Time
	notices []string
}

// A portUse is why a port must be open.
type portUse struct {
	loss  string // what its being closed costs
	vital bool
}

// ports returns those on which the node waits to be reached.
func (w *Watcher) ports() map[firewall.Port]portUse {
	udp := func(number uint16) firewall.Port { return firewall.Port{Protocol: firewall.UDP, Number: number} }
	own := portUse{loss: "some peers are relayed that could have a direct path"}
	if ledger.Hosting(w.Roster) && w.Roster.Current().Serverless() {
		own = portUse{"members cannot reach this host", true}
	}
	ports := map[firewall.Port]portUse{udp(w.Own): own}
	if port := w.Guests(); port != 0 {
		ports[udp(port)] = portUse{"guests cannot connect", true}
	}
	if port := w.Portal(); port != 0 {
		ports[firewall.Port{Protocol: firewall.TCP, Number: port}] = portUse{"nobody can open the self-service page", true}
	}
	if server := w.Server(w.Roster.Current()); server != nil {
		ports[udp(server.Port())] = portUse{"members cannot reach the rendezvous by UDP", true}
		ports[udp(server.Port()+1)] = portUse{loss: "members cannot measure their NATs, and more of them are relayed"}
		if port := server.TCPPort(); port != 0 && !onLoopback(w.ListenTCP) {
			ports[firewall.Port{Protocol: firewall.TCP, Number: port}] = portUse{loss: "members whose networks block UDP cannot connect"}
		}
	}
	return ports
}

func onLoopback(address string) bool {
	host, _, _ := net.SplitHostPort(address)
	return host == "localhost" || net.ParseIP(host).IsLoopback()
}

// checkPorts finds the firewall rules that close any of ports.
func (w *Watcher) checkPorts(ports map[firewall.Port]portUse) (findings []doctor.Finding) {
	if len(ports) == 0 {
		return nil
	}
	asked := slices.SortedFunc(maps.Keys(ports), func(a, b firewall.Port) int { return int(a.Number) - int(b.Number) })
	conflicts, err := w.Conflicts(asked)
	for _, conflict := range conflicts {
		use, ours := ports[conflict.Port]
		if !ours {
			continue
		}
		judge := doctor.Warn
		if use.vital && conflict.IPv4 {
			judge = doctor.Fail
		}
		if !conflict.IPv4 {
			use.loss = "over IPv6 " + use.loss
		}
		findings = append(findings, judge(doctor.TopicFirewall, "Run: "+conflict.Fix, "%s, so %s.", conflict.Cause, use.loss))
	}
	if err != nil {
		findings = append(findings, doctor.Warn(doctor.TopicFirewall, "Install iptables where the daemon can run it, or check its rules yourself.",
			"Some firewall rules were not examined: cannot %v.", err))
	}
	return findings
}

// Check finds the ports that are closed.
func (w *Watcher) Check(context.Context) []doctor.Finding { return w.checkPorts(w.ports()) }

// Report tells of the vital ones.
func (w *Watcher) Report(_ context.Context, report *api.Status) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if time.Since(w.read) > portsLife {
		ports := w.ports()
		maps.DeleteFunc(ports, func(_ firewall.Port, use portUse) bool { return !use.vital })
		failures := slices.DeleteFunc(w.checkPorts(ports), func(f doctor.Finding) bool { return f.Verdict != doctor.VerdictFail })
		w.read, w.notices = time.Now(), doctor.Notices(failures)
	}
	report.Notices = append(report.Notices, w.notices...)
}
