package firewall

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"sync"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	nlsocket "github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

const (
	destinationOffset4 = 16
	// statusDNAT is the kernel's IPS_DST_NAT, and tableOwned its NFT_TABLE_F_OWNER.
	statusDNAT, tableOwned = 1 << 5, 1 << 1
)

// A Detour takes lookups to a name server that does not listen on port 53. The
// kernel removes it when it is closed or the process ends, and lets no other
// program flush it. That takes Linux 5.12.
type Detour struct {
	conn      *nftables.Conn // its socket owns the table
	table     *nftables.Table
	port      uint16 // the server's
	stop      func()
	following sync.WaitGroup
}

// A transport is a protocol that carries lookups.
type transport struct {
	proto          byte
	checksumOffset uint32
}

var transports = []transport{{unix.IPPROTO_UDP, 6}, {unix.IPPROTO_TCP, 16}}

func (t transport) hasPort(offset int, port uint16) rule {
	return all(protocol(t.proto),
		payload(expr.PayloadBaseTransportHeader, offset, 2), compare(expr.CmpOpEq, binary.BigEndian.AppendUint16(nil, port)...))
}

func (t transport) changePort(offset int, was, port uint16) rule {
	return all(t.hasPort(offset, was), loadPort(port), rule{&expr.Payload{
		OperationType: expr.PayloadWrite, SourceRegister: register, Base: expr.PayloadBaseTransportHeader, Offset: uint32(offset), Len: 2,
		CsumType: expr.CsumTypeInet, CsumOffset: t.checksumOffset,
	}})
}

func loadPort(port uint16) rule {
	return rule{&expr.Immediate{Register: register, Data: binary.BigEndian.AppendUint16(nil, port)}}
}

// StandIn has an IPv4 server answer this machine at port 53 of its address. The
// port itself stays free for a name server that wants it on every address. Unless
// the address is on loopback, queries from 127.0.0.1 still reach that other server.
//
// NAT would have the kernel track all the machine's connections. Instead the port
// changes just outside the server's socket, and other firewalls see only port 53.
func StandIn(server netip.AddrPort) (*Detour, error) {
	has := func(offset int, addr netip.Addr) rule {
		return all(family(unix.NFPROTO_IPV4), payload(expr.PayloadBaseNetworkHeader, offset, 4), compare(expr.CmpOpEq, addr.AsSlice()...))
	}
	var queries, replies []rule
	if !server.Addr().IsLoopback() {
		queries = append(queries, all(has(sourceOffset4, netip.AddrFrom4([4]byte{127, 0, 0, 1})), verdict(expr.VerdictAccept)))
	}
	for _, t := range transports {
		queries = append(queries, all(has(destinationOffset4, server.Addr()), named(expr.MetaKeyIIFNAME, "lo"), t.changePort(destinationPortOffset, portDNS, server.Port())))
		replies = append(replies, all(has(sourceOffset4, server.Addr()), t.changePort(sourcePortOffset, server.Port(), portDNS)))
	}
	return newDetour(server, []chain{
		{"queries", nftables.ChainTypeFilter, nftables.ChainHookInput, nftables.ChainPriorityConntrackHelper, queries},
		{"replies", nftables.ChainTypeFilter, nftables.ChainHookOutput, nftables.ChainPriorityRaw, replies},
	})
}

func newDetour(server netip.AddrPort, chains []chain) (*Detour, error) {
	d := &Detour{port: server.Port(), stop: func() {}}
	d.table = &nftables.Table{Family: nftables.TableFamilyINet, Name: fmt.Sprintf("tunneld_dns-%s-%d", server.Addr(), server.Port())}
	var err error
	d.conn, err = nftables.New(nftables.AsLasting(), nftables.WithSockOptions(func(socket *nlsocket.Conn) error {
		err := errors.Join(enlarge(socket), addOwnedTable(socket, d.table))
		if err != nil {
			socket.Close()
		}
		return err
	}))
	if err != nil {
		return nil, fmt.Errorf("make an nftables table that ends with the daemon: %w", err)
	}
	if err := d.write(chains); err != nil {
		return nil, errors.Join(fmt.Errorf("set up nftables table %s: %w", d.table.Name, err), d.Close())
	}
	return d, nil
}

// write replaces the rules in one transaction.
func (d *Detour) write(chains []chain) error {
	d.conn.FlushTable(d.table)
	addChains(d.conn, d.table, chains)
	return d.conn.Flush()
}

// Close removes the detour.
func (d *Detour) Close() error {
	d.stop()
	d.following.Wait()
	return d.conn.CloseLasting()
}

func addChains(conn *nftables.Conn, table *nftables.Table, chains []chain) {
	for _, c := range chains {
		added := conn.AddChain(&nftables.Chain{Table: table, Name: c.name, Type: c.kind, Hooknum: c.hook, Priority: c.priority})
		for _, r := range c.rules {
			conn.AddRule(&nftables.Rule{Table: table, Chain: added, Exprs: r})
		}
	}
}

// addOwnedTable makes a table that lasts as long as the socket. Package nftables
// does not send a table's flags.
func addOwnedTable(socket *nlsocket.Conn, table *nftables.Table) error {
	attrs, err := nlsocket.MarshalAttributes([]nlsocket.Attribute{
		{Type: unix.NFTA_TABLE_NAME, Data: []byte(table.Name + "\x00")},
		{Type: unix.NFTA_TABLE_FLAGS, Data: binary.BigEndian.AppendUint32(nil, tableOwned)},
	})
	if err != nil {
		return err
	}
	batch := []byte{unix.AF_UNSPEC, unix.NFNETLINK_V0, 0, unix.NFNL_SUBSYS_NFTABLES}
	_, err = socket.SendMessages([]nlsocket.Message{
		{Header: nlsocket.Header{Type: unix.NFNL_MSG_BATCH_BEGIN, Flags: nlsocket.Request}, Data: batch},
		{
			Header: nlsocket.Header{Type: unix.NFNL_SUBSYS_NFTABLES<<8 | unix.NFT_MSG_NEWTABLE, Flags: nlsocket.Request | nlsocket.Acknowledge | nlsocket.Create},
			Data:   append([]byte{byte(table.Family), unix.NFNETLINK_V0, 0, 0}, attrs...),
		},
		{Header: nlsocket.Header{Type: unix.NFNL_MSG_BATCH_END, Flags: nlsocket.Request}, Data: batch},
	})
	if err == nil {
		_, err = socket.Receive()
	}
	return err
}
