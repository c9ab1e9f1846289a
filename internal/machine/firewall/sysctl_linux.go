package firewall

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// A sysctlDir is /proc/sys/net, or a test's copy.
type sysctlDir string

const procSys sysctlDir = "/proc/sys/net"

// The switches for the whole machine.
const (
	forwardAll4  = "ipv4/ip_forward"
	forwardAll6  = "ipv6/conf/all/forwarding"
	validMarkAll = "ipv4/conf/all/src_valid_mark"
)

// witness6 shows whether someone else wants forwardAll6 on, after we have turned
// it on. We hold it at 0, which stops no packet. Any write to forwardAll6 sets it,
// even one that changes nothing else, and Docker sets it by name.
const witness6 = "ipv6/conf/default/forwarding"

// sysctls are values by name.
type sysctls map[string]string

func merged(a, b sysctls) sysctls {
	both := make(sysctls)
	maps.Copy(both, a)
	maps.Copy(both, b)
	return both
}

// A change is a sysctl that we hold at a value other than the machine's own.
type change struct{ name, before, after string }

// planSysctls returns the changes that c needs, in the order to make them.
// recorded holds the machine's own values of those already changed.
func planSysctls(dir sysctlDir, recorded sysctls, links []string, c Config) (changes []change) {
	own := func(name string) string { return dir.own(recorded, name) }
	turn := func(name, before, after string) {
		if own(name) == before {
			changes = append(changes, change{name, before, after})
		}
	}
	if c.Steer {
		// Strict rp_filter must see the marks that the table restores.
		turn(validMarkAll, "0", "1")
		// An answer is routed before the table can mark it, which a blocked
		// default route would not survive.
		turn("ipv4/tcp_fwmark_accept", "0", "1")
		turn("ipv4/fwmark_reflect", "0", "1")
		turn("ipv6/fwmark_reflect", "0", "1")
	}
	// Forwarding is turned on link by link. That leaves the machine's switch to
	// others, such as a Docker that starts later, and shows when they use it.
	if c.Forward4 && own(forwardAll4) == "0" {
		for _, link := range links {
			turn("ipv4/conf/"+link+"/forwarding", "0", "1")
		}
	}
	switch {
	case !c.Forward6 || own(forwardAll6) != "0" || dir.claimed6(recorded):
	case dir.get("ipv6/conf/all/force_forwarding") != "":
		for _, link := range links {
			turn("ipv6/conf/"+link+"/force_forwarding", "0", "1")
		}
	default:
		// Before Linux 6.17 there is only the machine's switch, which drops
		// the routes learned from router advertisements unless accept_ra is 2.
		for _, link := range append([]string{"default"}, links...) {
			turn("ipv6/conf/"+link+"/accept_ra", "1", "2")
		}
		changes = append(changes, change{forwardAll6, "0", "1"}, change{witness6, "0", "0"})
	}
	return changes
}

// own returns the value that the machine would have without us.
func (d sysctlDir) own(recorded sysctls, name string) string {
	if value, ok := recorded[name]; ok {
		return value
	}
	return d.get(name)
}

func (d sysctlDir) claimed6(recorded sysctls) bool {
	return recorded[witness6] != "" && d.get(witness6) == "1"
}

func (d sysctlDir) readOnly() bool {
	return errors.Is(unix.Access(path.Join(string(d), forwardAll4), unix.W_OK), unix.EROFS)
}

// get returns "" for a sysctl that does not exist.
func (d sysctlDir) get(name string) string {
	value, _ := os.ReadFile(path.Join(string(d), name))
	return strings.TrimSpace(string(value))
}

// set passes over the sysctl of an interface that has gone.
func (d sysctlDir) set(name, value string) error {
	if now := d.get(name); now == value || now == "" {
		return nil
	}
	if link, option, ok := asLinkOption(name); ok && d.readOnly() {
		if err := setLinkOption(link, option, value); err != nil {
			return fmt.Errorf("set %s by netlink: %w", name, err)
		}
		return nil
	}
	if err := os.WriteFile(path.Join(string(d), name), []byte(value), 0); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (d sysctlDir) apply(changes []change) (err error) {
	for _, c := range changes {
		err = errors.Join(err, d.set(c.name, c.after))
	}
	return err
}

// restore gives sysctls their old values, but leaves forwarding on if
// someone has since asked for it on the whole machine.
func (d sysctlDir) restore(before sysctls) (err error) {
	if d.claimed6(before) { // accept_ra stays too, or the machine would lose its routes
		before = maps.Clone(before)
		maps.DeleteFunc(before, func(name, _ string) bool { return strings.HasPrefix(name, "ipv6/conf/") })
	}
	if value, ok := before[forwardAll6]; ok { // first, or advertisements go unheard for a moment
		err = d.set(forwardAll6, value)
	}
	claimed := d.get(forwardAll4) == "1"
	for _, name := range slices.Sorted(maps.Keys(before)) {
		if perLink, _ := path.Match("ipv4/conf/*/forwarding", name); !perLink || !claimed {
			err = errors.Join(err, d.set(name, before[name]))
		}
	}
	return err
}
