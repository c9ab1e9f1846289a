package ruleset

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"sync"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/xt"
)

var (
	families = map[nftables.TableFamily]Family{
		nftables.TableFamilyINet: Both, nftables.TableFamilyIPv4: IPv4, nftables.TableFamilyIPv6: IPv6,
	}
	verdicts = map[expr.VerdictKind]action{
		expr.VerdictAccept: accept, expr.VerdictDrop: drop, expr.VerdictReturn: leave, expr.VerdictJump: jump, expr.VerdictGoto: goTo,
	}
)

// Nftables reads the tables of IP packets, which use conn for as long as they are used.
func Nftables(conn *nftables.Conn) (tables []*Table, err error) {
	chains, err := conn.ListChains()
	if err != nil {
		return nil, fmt.Errorf("list nftables chains: %w", err)
	}
	for _, c := range chains {
		family := families[c.Table.Family]
		if family == "" {
			continue
		}
		i := slices.IndexFunc(tables, func(t *Table) bool { return t.Family == family && t.Name == c.Table.Name })
		if i < 0 {
			i, tables = len(tables), append(tables, &Table{Family: family, Name: c.Table.Name})
		}
		drops := c.Policy != nil && *c.Policy == nftables.ChainPolicyDrop
		tables[i].Chains = append(tables[i].Chains, &Chain{c.Name, hookOf(c), drops, sync.OnceValue(reader{conn, c}.rules)})
	}
	return tables, nil
}

func hookOf(c *nftables.Chain) Hook {
	switch {
	case c.Hooknum == nil:
		return NoHook
	case *c.Hooknum == *nftables.ChainHookInput:
		return Input
	case *c.Hooknum == *nftables.ChainHookForward:
		return Forward
	}
	return OtherHook
}

// A reader translates the rules of one chain.
type reader struct {
	conn  *nftables.Conn
	chain *nftables.Chain
}

func (rd reader) rules() (rules []rule) {
	listed, err := rd.conn.GetRules(rd.chain.Table, rd.chain)
	if err != nil {
		return []rule{unreadable}
	}
	for _, r := range listed {
		rules = append(rules, rd.rule(r.Exprs))
	}
	return rules
}

func (rd reader) rule(exprs []expr.Any) (r rule) {
	var loaded field
	for _, e := range exprs {
		switch e := e.(type) {
		case *expr.Meta, *expr.Payload, *expr.Ct, *expr.Fib, *expr.Exthdr:
			if loaded.read != nil && !loaded.tested { // they are being joined into one key
				loaded = field{}
			} else {
				loaded = rd.field(e)
			}
		case *expr.Bitwise:
			loaded = loaded.masked(e.Mask)
		case *expr.Cmp:
			if loaded.isName && (e.Op == expr.CmpOpEq || e.Op == expr.CmpOpNeq) {
				name, _, whole := bytes.Cut(e.Data, []byte{0})
				if whole {
					name = e.Data[:len(name)+1]
				}
				r.requireInterface(string(name), e.Op == expr.CmpOpNeq)
			} else {
				r.require(loaded.compared(e.Op, e.Data))
			}
			loaded.tested = true
		case *expr.Range:
			r.require(loaded.is(func(v []byte) bool { return bytes.Compare(e.FromData, v) <= 0 && bytes.Compare(v, e.ToData) <= 0 }).
				negatedIf(e.Op == expr.CmpOpNeq))
			loaded.tested = true
		case *expr.Lookup:
			r.require(rd.inSet(loaded, e.SetName).negatedIf(e.Invert))
			if loaded.tested = true; e.IsDestRegSet && e.DestRegister == 0 { // a map of verdicts
				r.require(always(maybe))
				r.action = accept
			}
		case *expr.Match:
			r.require(extension(e))
		case *expr.Verdict:
			r.action, r.target = verdicts[e.Kind], e.Chain
		case *expr.Target:
			r.action = targets[e.Name]
		case *expr.Reject:
			r.action = drop
		case *expr.Queue:
			r.action = accept
		case *expr.Counter, *expr.Log:
		default:
			r.require(always(maybe))
		}
	}
	return r
}

// A field is the part of a packet that a rule has loaded. The zero value is an unknown one.
type field struct {
	read             func(Packet) []byte
	isName, isSource bool
	tested           bool
}

func constant(value []byte) field { return field{read: func(Packet) []byte { return value }} }

func (rd reader) field(e expr.Any) field {
	protocol := field{read: func(p Packet) []byte { return []byte{p.Protocol} }}
	switch e := e.(type) {
	case *expr.Meta:
		switch e.Key {
		case expr.MetaKeyL4PROTO:
			return protocol
		case expr.MetaKeyIIF: // in practice compared only with loopback's, which is 1
			return constant(binary.NativeEndian.AppendUint32(nil, 0))
		case expr.MetaKeyIIFNAME:
			return field{isName: true, read: func(p Packet) []byte { return append([]byte(p.Interface), make([]byte, 16)...)[:16] }}
		case expr.MetaKeyOIFNAME:
			return field{read: func(p Packet) []byte { return append([]byte(p.Outgoing), make([]byte, 16)...)[:16] }}
		}
	case *expr.Ct:
		switch e.Key {
		case expr.CtKeySTATE:
			return constant(binary.NativeEndian.AppendUint32(nil, expr.CtStateBitNEW))
		case expr.CtKeySTATUS:
			return constant(make([]byte, 4))
		}
	case *expr.Payload:
		network := e.Base == expr.PayloadBaseNetworkHeader
		switch {
		case e.Base == expr.PayloadBaseTransportHeader && e.Offset+e.Len <= 4:
			return field{read: func(p Packet) []byte {
				return binary.BigEndian.AppendUint32(nil, sourcePort<<16|uint32(p.Port))[e.Offset:][:e.Len]
			}}
		case network && e.Len == 1 && (e.Offset == 9 || e.Offset == 6): // in IPv4, and in IPv6
			return protocol
		case network && (e.Offset == 12 || e.Offset == 8 && rd.chain.Table.Family != nftables.TableFamilyIPv4):
			return field{isSource: true}
		}
	}
	return field{}
}

// is takes the source to be none that a rule names.
func (f field) is(holds func(value []byte) bool) condition {
	switch {
	case f.isSource:
		return always(no)
	case f.read == nil:
		return always(maybe)
	}
	return func(p Packet) match { return matchIf(holds(f.read(p))) }
}

func (f field) masked(mask []byte) field {
	if read := f.read; read != nil {
		f.read = func(p Packet) []byte {
			value := slices.Clone(read(p))
			for i := range min(len(value), len(mask)) {
				value[i] &= mask[i]
			}
			return value
		}
	}
	return f
}

func (f field) compared(op expr.CmpOp, data []byte) condition {
	sign := map[expr.CmpOp]int{expr.CmpOpLt: -1, expr.CmpOpGte: -1, expr.CmpOpGt: 1, expr.CmpOpLte: 1}[op]
	return f.is(func(v []byte) bool { return bytes.Compare(v[:min(len(v), len(data))], data) == sign }).
		negatedIf(op == expr.CmpOpNeq || op == expr.CmpOpGte || op == expr.CmpOpLte)
}

func (rd reader) inSet(f field, name string) condition {
	if f.read == nil {
		return f.is(nil)
	}
	set, err := rd.conn.GetSetByName(rd.chain.Table, name)
	if err != nil || set.Concatenation {
		return always(maybe)
	}
	elements, err := rd.conn.GetSetElements(set)
	if err != nil {
		return always(maybe)
	}
	return f.is(func(v []byte) bool {
		depth := 0 // of intervals that have begun at v, less those that have ended
		for _, e := range elements {
			switch order := bytes.Compare(e.Key, v); {
			case order > 0, order < 0 && !set.Interval:
			case !e.IntervalEnd:
				depth++
			case slices.Max(e.Key) > 0: // nft ends an interval at zero that never began
				depth--
			}
		}
		return depth > 0
	})
}

// extension translates one of the matches that iptables-nft keeps in its old form.
func extension(m *expr.Match) condition {
	switch info := m.Info.(type) {
	case *xt.Comment:
		return always(yes)
	case *xt.Tcp:
		in := ports(info.SrcPorts, info.DstPorts, info.InvFlags&xt.TcpInvSrcPorts != 0, info.InvFlags&xt.TcpInvDestPorts != 0)
		if info.FlagsMask != 0 || info.Option != 0 {
			return func(p Packet) match { return min(in(p), maybe) }
		}
		return in
	case *xt.Udp:
		return ports(info.SrcPorts, info.DstPorts, info.InvFlags&xt.UdpInvSrcPorts != 0, info.InvFlags&xt.UdpInvDestPorts != 0)
	case *xt.ConntrackMtinfo3:
		if info.MatchFlags == uint16(xt.ConntrackState) {
			return always(matchIf(uint32(info.StateMask)&expr.CtStateBitNEW != 0)).negatedIf(info.InvertFlags != 0)
		}
	case *xt.Unknown:
		if m.Name == "multiport" && m.Rev == 1 {
			return multiport(*info)
		}
	}
	return always(maybe)
}

func ports(from, to [2]uint16, notFrom, notTo bool) condition {
	source := portIn(from[0], from[1]).negatedIf(notFrom)(Packet{Port: sourcePort})
	return func(p Packet) match { return min(source, portIn(to[0], to[1]).negatedIf(notTo)(p)) }
}

func multiport(raw []byte) condition {
	const destination = 1
	var info struct { // xt_multiport_v1
		Which, Count uint8
		Ports        [15]uint16
		StartsSpan   [15]bool
		Negated      bool
	}
	if _, err := binary.Decode(raw, binary.NativeEndian, &info); err != nil || info.Which != destination {
		return always(maybe)
	}
	var spans []condition
	for i, port := range info.Ports[:min(int(info.Count), len(info.Ports))] {
		low := port
		if i > 0 && info.StartsSpan[i-1] {
			low = info.Ports[i-1]
		}
		spans = append(spans, portIn(low, port))
	}
	return anyOf(spans).negatedIf(info.Negated)
}
