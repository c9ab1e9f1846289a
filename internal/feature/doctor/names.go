package doctor

import "fmt"

// Names is what is known of the machine's resolver.
type Names struct {
	Domain    string
	Enabled   bool
	Err       error // from setting names up, or if they are not enabled, from undoing that
	DivertErr error // from taking stray lookups to the exit node
	HoldsPort bool
	Numeric   []string // members' names that the C library takes for addresses
}

// Findings lists only what is amiss.
func (n Names) Findings() (found []Finding) {
	warn := func(fix, format string, args ...any) {
		found = append(found, Warn(TopicNames, fix, format, args...))
	}
	switch {
	case n.Err != nil && n.Enabled:
		warn("Use their addresses; `tunneld set --dns=false` stops the attempts.", "Members' names do not resolve on this machine: %v.", n.Err)
	case n.Err != nil:
		warn("The daemon keeps trying.", "The resolver is not yet as it was: %v.", n.Err)
	}
	if n.DivertErr != nil {
		warn("Use Linux 5.12 or later with nftables, or give such programs a public name server.",
			"Lookups that are meant for this network's name server fail, and do not go to the exit node: %v.", n.DivertErr)
	}
	if n.HoldsPort {
		warn("Have it bind single addresses, as with dnsmasq's bind-dynamic, or use Linux 5.12 or later with nftables.",
			"tunneld has to hold port 53 at one address, so a name server may be unable to start on all addresses.")
	}
	if len(n.Numeric) > 0 {
		name := n.Numeric[0]
		warn(fmt.Sprintf("Write %s.%s, or on the host run `tunneld members rename %[1]s NAME`.", name, n.Domain),
			"Programs take the member's name %s for an address.", name)
	}
	return found
}
