package firewall

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"tunneld/internal/base/fwmark"
)

// A rule is a whole nftables rule, or some clauses of one.
type rule []expr.Any

// register is the only one that our rules use.
const register = 1

// Places in packets.
const (
	sourceOffset4, sourceOffset6 = 12, 8
	tcpFlagsOffset, flagSYN      = 13, 0x02
	sourcePortOffset             = 0
	destinationPortOffset        = 2
	optionMSS                    = 2
)

func all(clauses ...rule) rule { return slices.Concat(clauses...) }

func native(n uint32) []byte { return binary.NativeEndian.AppendUint32(nil, n) }

// word undoes native, and reads anything shorter as zero.
func word(b []byte) uint32 {
	if len(b) < 4 {
		return 0
	}
	return binary.NativeEndian.Uint32(b)
}

func meta(key expr.MetaKey) rule { return rule{&expr.Meta{Key: key, Register: register}} }

func conntrack(key expr.CtKey) rule { return rule{&expr.Ct{Key: key, Register: register}} }

func hasMark() rule {
	mark := native(uint32(fwmark.Current()))
	return all(masked(mark...), compare(expr.CmpOpEq, mark...))
}

// marked matches the daemon's own packets, and those that steer has marked.
func marked() rule { return all(meta(expr.MetaKeyMARK), hasMark()) }

func connMarked() rule { return all(conntrack(expr.CtKeyMARK), hasMark()) }

// orMark adds our bits to the register, and leaves other programs' as they are.
func orMark() rule {
	mark := uint32(fwmark.Current())
	return rule{&expr.Bitwise{SourceRegister: register, DestRegister: register, Len: 4, Mask: native(^mark), Xor: native(mark)}}
}

func markPacket() rule {
	return all(meta(expr.MetaKeyMARK), orMark(), rule{&expr.Meta{Key: expr.MetaKeyMARK, Register: register, SourceRegister: true}})
}

func markConn() rule {
	return all(conntrack(expr.CtKeyMARK), orMark(), rule{&expr.Ct{Key: expr.CtKeyMARK, Register: register, SourceRegister: true}})
}

// fromOpener is `ct direction original`.
func fromOpener() rule { return all(conntrack(expr.CtKeyDIRECTION), compare(expr.CmpOpEq, 0)) }

// redirected is `ct status dnat`.
func redirected() rule {
	return all(conntrack(expr.CtKeySTATUS), masked(native(statusDNAT)...), is(statusDNAT))
}

func protocol(proto byte) rule { return all(meta(expr.MetaKeyL4PROTO), compare(expr.CmpOpEq, proto)) }

func payload(base expr.PayloadBase, offset, size int) rule {
	return rule{&expr.Payload{DestRegister: register, Base: base, Offset: uint32(offset), Len: uint32(size)}}
}

func compare(op expr.CmpOp, data ...byte) rule {
	return rule{&expr.Cmp{Op: op, Register: register, Data: data}}
}

func is(n uint32) rule { return compare(expr.CmpOpEq, native(n)...) }

func masked(mask ...byte) rule {
	return rule{&expr.Bitwise{SourceRegister: register, DestRegister: register, Len: uint32(len(mask)), Mask: mask, Xor: make([]byte, len(mask))}}
}

func verdict(kind expr.VerdictKind) rule { return rule{&expr.Verdict{Kind: kind}} }

func paddedName(iface string) []byte {
	name := make([]byte, unix.IFNAMSIZ)
	copy(name, iface)
	return name
}

func named(key expr.MetaKey, iface string) rule {
	return all(meta(key), compare(expr.CmpOpEq, paddedName(iface)...))
}

func notNamed(key expr.MetaKey, iface string) rule {
	return all(meta(key), compare(expr.CmpOpNeq, paddedName(iface)...))
}

func family(proto byte) rule { return all(meta(expr.MetaKeyNFPROTO), compare(expr.CmpOpEq, proto)) }

func state(bits uint32) rule {
	return all(conntrack(expr.CtKeySTATE), masked(native(bits)...), compare(expr.CmpOpNeq, native(0)...))
}

func versionOf(p netip.Prefix) ipVersion {
	if p.Addr().Is4() {
		return ipVersions[0]
	}
	return ipVersions[1]
}

func from(p netip.Prefix) rule { return addressIn(p, versionOf(p).source) }

func to(p netip.Prefix) rule { return addressIn(p, versionOf(p).destination) }

func addressIn(p netip.Prefix, offset int) rule {
	bits := p.Addr().BitLen()
	return all(family(versionOf(p).proto), payload(expr.PayloadBaseNetworkHeader, offset, bits/8),
		masked(net.CIDRMask(p.Bits(), bits)...), compare(expr.CmpOpEq, p.Addr().AsSlice()...))
}

func toThisMachine() rule {
	return all(rule{&expr.Fib{Register: register, FlagDADDR: true, ResultADDRTYPE: true}}, is(unix.RTN_LOCAL))
}

func toPort(proto byte, port uint16) rule {
	return all(protocol(proto),
		payload(expr.PayloadBaseTransportHeader, destinationPortOffset, 2), compare(expr.CmpOpEq, binary.BigEndian.AppendUint16(nil, port)...))
}

func notTCP() rule { return all(meta(expr.MetaKeyL4PROTO), compare(expr.CmpOpNeq, unix.IPPROTO_TCP)) }

func tcpFlag(flag byte) rule {
	return all(protocol(unix.IPPROTO_TCP),
		payload(expr.PayloadBaseTransportHeader, tcpFlagsOffset, 1), masked(flag), compare(expr.CmpOpNeq, 0))
}

// clampMSS is `tcp option maxseg size set rt mtu`.
func clampMSS() rule {
	return rule{
		&expr.Rt{Register: register, Key: expr.RtTCPMSS},
		&expr.Byteorder{SourceRegister: register, DestRegister: register, Op: expr.ByteorderHton, Len: 2, Size: 2},
		&expr.Exthdr{SourceRegister: register, Op: expr.ExthdrOpTcpopt, Type: optionMSS, Offset: 2, Len: 2},
	}
}
