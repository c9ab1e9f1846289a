//go:build linux

// Demo puts two machines behind home routers in a lab, shows tunneld punching a
// path between them, and fetches a page over it.
package main

import (
	"cmp"
	"flag"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"tunneld/internal/testing/lab"
)

const network = `Three machines in network namespaces, 40 ms apart:

    laptop --- home NAT ---+
                           internet --- server
      desk --- home NAT ---+
`

func main() {
	console := flag.Bool("console", false, "leave a small network up, and print the link to its web console")
	if flag.Parse(); *console {
		lab.Program(leaveUp)
	}
	lab.Program(demo)
}

func demo(t lab.T) {
	fmt.Print(network)
	l := lab.New(t, lab.Options{RTT: 40 * time.Millisecond})
	server := l.Host("server", lab.Public).Boot()
	laptop, desk := l.Host("laptop", lab.Home).Boot(), l.Host("desk", lab.Home).Boot()

	show(server.Tunneld("up", "--host"))
	for _, node := range []*lab.Node{desk, laptop} {
		show(node.Tunneld("up", server.Invite()))
		node.Self = node.Status().Self
	}

	fmt.Println("\nThe laptop's first packet to the desk takes the relay, while both punch:")
	punch(l, laptop, desk)
	show(laptop.Tunneld("status"))

	fmt.Println("\nWith the server switched off, the laptop fetches a page from the desk:")
	server.Daemon.Kill()
	servePage(desk)
	show(laptop.Command("curl", "-fsS", fmt.Sprintf("http://%s/", desk.Self.IPv4)))
}

func show(command *lab.Command) {
	fmt.Printf("\n%s\n", command)
	for line := range strings.Lines(command.Must()) {
		fmt.Print("    ", line)
	}
}

// punch waits for a direct path, and prints the first packet of each flow that
// crossed the internet meanwhile.
func punch(l *lab.Lab, from, to *lab.Node) {
	tap := l.Core.Tap()
	start := time.Now()
	from.AwaitDirect(to)
	took := time.Since(start)

	names := map[netip.Addr]string{from.Public(): from.Name + "'s NAT", to.Public(): to.Name + "'s NAT"}
	name := func(addr netip.Addr) string {
		return fmt.Sprintf("%s (%s)", cmp.Or(names[addr], "server"), addr)
	}
	var seen []string
	for _, packet := range tap.Stop() {
		flow := fmt.Sprintf("%-25s -> %s", name(packet.From), name(packet.To))
		if !packet.To.IsPrivate() && !slices.Contains(seen, flow) {
			seen = append(seen, flow)
			fmt.Printf("    %4d ms  %s\n", packet.Time.Sub(start).Milliseconds(), flow)
		}
	}
	fmt.Printf("    %4d ms  a ping and its reply have gone from NAT to NAT\n", took.Milliseconds())
}

func servePage(node *lab.Node) {
	listener := node.Listen(80)
	go func() {
		_ = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprintf(w, "Hello %s, this is %s.\n", r.RemoteAddr, node.Name)
		})) // until the lab closes the listener
	}()
}
