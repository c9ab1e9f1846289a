package resolver

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"tunneld/internal/session/roster"
)

// An edit to resolv.conf is a block at the top, and a prefix on each line that
// the block replaces. So the file itself says how to undo it, whichever daemon
// is the last to leave and whatever was added to it meanwhile. Later releases
// must go on reading these marks.
const (
	blockStart  = "# tunneld: begin. `tunneld down` removes this block and restores the lines marked below.\n"
	blockEnd    = "# tunneld: end\n"
	daemonMark  = "# tunneld: daemon "
	domainMark  = "# tunneld: domain " // these two follow their daemon's line
	forwardMark = "# tunneld: forward "
	createdMark = "# tunneld: there was no such file\n"
	hiddenMark  = "#tunneld# "
	exclusive   = " exclusive"

	// maxListed leaves room for an earlier server among the three that a C
	// library reads. Further daemons are asked by the first.
	maxListed = 2
)

// A conf is a resolv.conf taken apart.
type conf struct {
	original string // the text without any daemon's edit
	daemons  []entry
	created  bool // by a daemon
	damaged  bool // the block has no end
}

// An entry is one daemon's server.
type entry struct {
	addr      netip.Addr
	exclusive bool
	domain    string // empty for the default
	forwards  []string
}

// zoneOf returns the narrowest of the daemon's own domain and forwards that holds a name, or "".
func (e entry) zoneOf(name string) (narrowest string) {
	for _, zone := range append([]string{e.domain}, e.forwards...) {
		if len(zone) > len(narrowest) && roster.InDomain(name, zone) {
			narrowest = zone
		}
	}
	return narrowest
}

func (e *entry) readZone(line string) {
	if domain, ok := strings.CutPrefix(line, domainMark); ok {
		e.domain = strings.TrimSpace(domain)
	} else if domain, ok := strings.CutPrefix(line, forwardMark); ok {
		e.forwards = append(e.forwards, strings.TrimSpace(domain))
	}
}

func parseConf(text string) (c conf) {
	before, rest, edited := strings.Cut(text, blockStart)
	if !edited {
		return conf{original: text}
	}
	block, after, whole := strings.Cut(rest, blockEnd)
	c.damaged = !whole
	for line := range strings.Lines(block) {
		c.created = c.created || line == createdMark
		if value, ok := strings.CutPrefix(line, daemonMark); ok {
			value, alone := strings.CutSuffix(strings.TrimSpace(value), exclusive)
			if addr, err := netip.ParseAddr(value); err == nil {
				c.daemons = append(c.daemons, entry{addr: addr, exclusive: alone})
			}
		} else if len(c.daemons) > 0 {
			c.daemons[len(c.daemons)-1].readZone(line)
		}
	}
	var original strings.Builder
	for line := range strings.Lines(before + after) {
		original.WriteString(strings.TrimPrefix(line, hiddenMark))
	}
	c.original = original.String()
	return c
}

func (c conf) has(addr netip.Addr) bool {
	return slices.ContainsFunc(c.daemons, func(e entry) bool { return e.addr == addr })
}

// without takes a daemon out.
func (c conf) without(addr netip.Addr) conf {
	c.daemons = slices.DeleteFunc(slices.Clone(c.daemons), func(e entry) bool { return e.addr == addr })
	return c
}

// with puts a daemon in. The order depends only on the entries, so that daemons
// agree on it: an exclusive one is first.
func (c conf) with(e entry) conf {
	c = c.without(e.addr)
	c.daemons = append(c.daemons, e)
	slices.SortFunc(c.daemons, func(a, b entry) int {
		switch {
		case a.exclusive == b.exclusive:
			return a.addr.Compare(b.addr)
		case a.exclusive:
			return -1
		}
		return 1
	})
	return c
}

func (c conf) exclusive() bool { return len(c.daemons) > 0 && c.daemons[0].exclusive }

// render returns the file's text. With no search line, a C library searches the
// domain of the host name.
func (c conf) render(hostname string) string {
	if len(c.daemons) == 0 {
		return c.original
	}
	_, implied, _ := strings.Cut(hostname, ".")
	search, options := strings.Fields(implied), ""
	signature, body := cutSignature(c.original)
	var rest strings.Builder
	for line := range strings.Lines(body) {
		key, values := directive(line)
		hide := true
		switch {
		case key == "search" || key == "domain":
			search = values // the last one counts
		case key == "options" && slices.Contains(values, "rotate"): // would ask others for our names
			options += "options " + strings.Join(remove(values, "rotate"), " ") + "\n"
		default:
			hide = key == "nameserver" && c.exclusive() || strings.HasPrefix(line, hiddenMark)
		}
		if hide {
			rest.WriteString(hiddenMark)
		}
		rest.WriteString(line)
	}
	var domains []string
	for _, e := range c.daemons {
		domain := cmp.Or(e.domain, roster.DefaultDomain)
		domains = append(remove(domains, domain), domain)
	}
	search = slices.Concat(domains, remove(remove(search, domains...), "."))
	return signature + blockStart + c.serverLines() + "search " + strings.Join(search, " ") + "\n" + options + blockEnd + rest.String()
}

func (c conf) serverLines() string {
	var lines strings.Builder
	if c.created {
		lines.WriteString(createdMark)
	}
	for i, e := range c.daemons {
		lines.WriteString(daemonMark + e.addr.String())
		if e.exclusive {
			lines.WriteString(exclusive)
		}
		lines.WriteString("\n")
		if e.domain != "" {
			lines.WriteString(domainMark + e.domain + "\n")
		}
		for _, domain := range e.forwards {
			lines.WriteString(forwardMark + domain + "\n")
		}
		if i < maxListed && e.exclusive == c.exclusive() {
			lines.WriteString("nameserver " + e.addr.String() + "\n")
		}
	}
	if !c.exclusive() && len(nameservers(c.original)) == 0 {
		lines.WriteString("nameserver " + implicitServer.String() + "\n")
	}
	return lines.String()
}

// implicitServer is the one that a C library asks when the file names none.
var implicitServer = netip.MustParseAddr("127.0.0.1")

// earlier returns the servers that the machine would ask without tunneld.
func (c conf) earlier() []netip.Addr {
	if servers := slices.DeleteFunc(nameservers(c.original), daemonRange.Contains); len(servers) > 0 {
		return servers
	}
	return []netip.Addr{implicitServer}
}

// after returns the daemons that come after one. Each asks only those, so no
// question goes round in a circle.
func (c conf) after(self netip.Addr) []netip.Addr {
	var all []netip.Addr
	for _, e := range c.daemons {
		all = append(all, e.addr)
	}
	for _, addr := range nameservers(c.original) { // the first release had resolvconf put it there
		if daemonRange.Contains(addr) && !slices.Contains(all, addr) {
			all = append(all, addr)
		}
	}
	if i := slices.Index(all, self); i >= 0 {
		return all[i+1:]
	}
	return nil
}

func nameservers(text string) (servers []netip.Addr) {
	for line := range strings.Lines(text) {
		if key, values := directive(line); key == "nameserver" && len(values) > 0 {
			if addr, err := netip.ParseAddr(values[0]); err == nil {
				servers = append(servers, addr.Unmap())
			}
		}
	}
	return servers
}

func directive(line string) (key string, values []string) {
	if comment := strings.IndexAny(line, "#;"); comment >= 0 {
		line = line[:comment]
	}
	fields := strings.Fields(line)
	if len(fields) == 0 {
		return "", nil
	}
	return fields[0], fields[1:]
}

func remove[T comparable](list []T, unwanted ...T) []T {
	return slices.DeleteFunc(list, func(v T) bool { return slices.Contains(unwanted, v) })
}
