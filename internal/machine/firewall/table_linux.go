package firewall

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
	nlsocket "github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"tunneld/internal/machine/lans"
)

const (
	tablePrefix = "tunneld-"
	// recordChain has no hook. Its rules' comments are the record of sysctls.
	recordChain = "sysctls-before"
)

// A Table is one node's nftables table. The zero value is ready for use, by one
// goroutine at a time.
type Table struct {
	chains  []chain // as last written
	before  sysctls // likewise; it outlives someone's `nft flush ruleset`
	caveats []Caveat
	// noRewriting is set once the kernel has refused rules that rewrite a packet,
	// as recent ones do in a user namespace.
	noRewriting bool
}

// Set makes the kernel hold c, and nothing else of this owner's, whichever
// process put it there. The owner is a word that no other tunneld on the machine
// uses. Calling Set again takes in new interfaces and repairs a flushed table.
func (t *Table) Set(owner, iface string, c Config) error {
	table := &nftables.Table{Family: nftables.TableFamilyINet, Name: tablePrefix + owner}
	ours, others, err := readRecords(table.Name)
	if err != nil && c.empty() && t.chains == nil {
		return nil // without nftables, or the right to use it, nothing can have been left
	}
	if err == nil {
		err = t.set(table, iface, c, ours, others)
	}
	if err != nil {
		return fmt.Errorf("set up nftables table %s: %w", table.Name, err)
	}
	return nil
}

// set changes a sysctl only while the table guards it and records it.
func (t *Table) set(table *nftables.Table, iface string, c Config, ours, others sysctls) error {
	exists := ours != nil
	ours = merged(ours, t.before)
	var m machine
	if !c.empty() {
		var err error
		if m, err = survey(); err != nil {
			return err
		}
	}
	if sites := c.sites(); sites != nil {
		var err error
		if m.siteLinks, err = lans.Links(iface, sites); err != nil {
			return err
		}
	}
	if c.forwards() {
		if err := joinGroup(iface); err != nil {
			return err
		}
	}
	changes := planSysctls(procSys, merged(ours, others), m.links, c)
	if procSys.readOnly() {
		changes, t.caveats = withoutProc(procSys, merged(ours, others), m.links, c, changes)
	} else {
		t.caveats = unforwardedBridges(m, changes)
	}
	before := make(sysctls)
	for _, change := range changes {
		before[change.name] = change.before
	}
	maps.DeleteFunc(ours, func(name, _ string) bool { return before[name] != "" || others[name] != "" })
	restoreErr := procSys.restore(ours)

	var chains []chain
	if !c.empty() {
		chains = buildChains(iface, c, m, before)
	}
	if exists != (chains != nil) || !reflect.DeepEqual(chains, t.chains) || !maps.Equal(before, t.before) {
		if err := t.write(table, iface, c, chains, before); err != nil {
			return errors.Join(restoreErr, err)
		}
	}
	if c.Exit && t.noRewriting {
		t.caveats = append(t.caveats, Caveat{
			"The kernel lets no rule rewrite packets here, so a UDP server that listens on every address answers through the exit node.",
			"Have such a server listen on one address.",
		})
	}
	t.chains, t.before = chains, before
	return errors.Join(restoreErr, procSys.apply(changes))
}

// write adds to chains what an exit can do without, if the kernel takes it.
func (t *Table) write(table *nftables.Table, iface string, c Config, chains []chain, before sysctls) error {
	if !c.Exit || t.noRewriting {
		return replace(table, nil, chains, before)
	}
	err := replace(table, askerMaps(), slices.Concat(chains, answerAskers(iface, c.Port)), before)
	if errors.Is(err, unix.EPERM) {
		err = replace(table, nil, chains, before)
		t.noRewriting = err == nil
	}
	return err
}

// replace writes the table in one transaction, or deletes it if it has no chains.
func replace(table *nftables.Table, sets []nftables.Set, chains []chain, before sysctls) error {
	conn, err := nftables.New(nftables.WithSockOptions(enlarge))
	if err != nil {
		return err
	}
	conn.DelTable(conn.AddTable(table))
	if chains == nil {
		return conn.Flush()
	}
	conn.AddTable(table)
	for _, set := range sets {
		set.Table = table
		if err := conn.AddSet(&set, nil); err != nil {
			return err
		}
	}
	addChains(conn, table, chains)
	record := conn.AddChain(&nftables.Chain{Table: table, Name: recordChain})
	for _, name := range slices.Sorted(maps.Keys(before)) {
		conn.AddRule(&nftables.Rule{
			Table: table, Chain: record, Exprs: verdict(expr.VerdictContinue),
			UserData: userdata.AppendString(nil, userdata.TypeComment, name+"="+before[name]),
		})
	}
	return conn.Flush()
}

// enlarge makes room for a transaction, which is one datagram, and for the kernel's
// two answers to each rule, which are all queued before the first is read. The
// usual buffers overflow at a few dozen interfaces. The size is only a ceiling.
func enlarge(socket *nlsocket.Conn) error {
	const size = 64 << 20
	return errors.Join(socket.SetReadBuffer(size), socket.SetWriteBuffer(size))
}

// readRecords returns the record of the named table, which is nil if there is no
// such table, and those of every other tunneld's.
func readRecords(name string) (ours, others sysctls, err error) {
	var conn nftables.Conn
	tables, err := conn.ListTablesOfFamily(nftables.TableFamilyINet)
	if err != nil {
		return nil, nil, err
	}
	others = make(sysctls)
	for _, table := range tables {
		if !strings.HasPrefix(table.Name, tablePrefix) {
			continue
		}
		record := others
		if table.Name == name {
			ours = make(sysctls)
			record = ours
		}
		rules, err := conn.GetRules(table, &nftables.Chain{Name: recordChain})
		if err != nil {
			return nil, nil, err
		}
		for _, rule := range rules {
			comment, _ := userdata.GetString(rule.UserData, userdata.TypeComment)
			if i := strings.LastIndexByte(comment, '='); i > 0 {
				record[comment[:i]] = comment[i+1:]
			}
		}
	}
	return ours, others, nil
}
