package firewall

import (
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// A UDP server that listens on every address leaves the source of its replies to
// the kernel, which takes the tunnel's while an exit is chosen. Conntrack would
// not know such a packet for a reply. So a map notes which of our addresses each
// asker wrote to, and replies are given that source before conntrack sees them.

const (
	askerLife = 3 * time.Minute // outlasts conntrack's memory of a UDP flow
	maxAskers = 1 << 16
)

// An ipVersion says where the headers of IPv4 or IPv6 keep things.
type ipVersion struct {
	askers              string // the map's name
	proto               byte
	addr                nftables.SetDatatype
	source, destination int
	// IPv6 has no checksum of its own, but package nftables asks for UDP's to be
	// mended only along with one. It is put where the new source overwrites it.
	checksumOffset uint32
}

var ipVersions = []ipVersion{
	{"askers4", unix.NFPROTO_IPV4, nftables.TypeIPAddr, sourceOffset4, sourceOffset4 + 4, 10},
	{"askers6", unix.NFPROTO_IPV6, nftables.TypeIP6Addr, sourceOffset6, sourceOffset6 + 16, sourceOffset6},
}

// askerMaps go from an asker's address, its port and ours, to our address.
func askerMaps() (maps []nftables.Set) {
	for _, v := range ipVersions {
		maps = append(maps, nftables.Set{
			Name: v.askers, IsMap: true, Dynamic: true, HasTimeout: true, Timeout: askerLife, Size: maxAskers,
			KeyType: nftables.MustConcatSetType(v.addr, nftables.TypeInetService, nftables.TypeInetService), DataType: v.addr,
		})
	}
	return maps
}

// loadKey fills the registers from the first on, and returns the next free one.
func (v ipVersion) loadKey(addr int, theirPort, ourPort uint32) (_ rule, next uint32) {
	ports := unix.NFT_REG32_00 + v.addr.Bytes/4
	return all(family(v.proto), protocol(unix.IPPROTO_UDP), payload(expr.PayloadBaseNetworkHeader, addr, int(v.addr.Bytes)), rule{
		&expr.Payload{DestRegister: ports, Base: expr.PayloadBaseTransportHeader, Offset: theirPort, Len: 2},
		&expr.Payload{DestRegister: ports + 1, Base: expr.PayloadBaseTransportHeader, Offset: ourPort, Len: 2},
	}), ports + 2
}

func (v ipVersion) noteAsker() rule {
	key, value := v.loadKey(v.source, sourcePortOffset, destinationPortOffset)
	return all(key, rule{
		&expr.Payload{DestRegister: value, Base: expr.PayloadBaseNetworkHeader, Offset: uint32(v.destination), Len: v.addr.Bytes},
		&expr.Dynset{SetName: v.askers, Operation: unix.NFT_DYNSET_OP_UPDATE, SrcRegKey: register, SrcRegData: value},
	})
}

func (v ipVersion) answerAsker() rule {
	key, _ := v.loadKey(v.destination, destinationPortOffset, sourcePortOffset)
	return all(key, rule{
		&expr.Lookup{SetName: v.askers, SourceRegister: register, DestRegister: register, IsDestRegSet: true},
		&expr.Payload{
			OperationType: expr.PayloadWrite, SourceRegister: register,
			Base: expr.PayloadBaseNetworkHeader, Offset: uint32(v.source), Len: v.addr.Bytes,
			CsumType: expr.CsumTypeInet, CsumOffset: v.checksumOffset, CsumFlags: unix.NFT_PAYLOAD_L4CSUM_PSEUDOHDR,
		},
	})
}

// answerAskers passes over the daemon's own port, which is busy and needs no help.
func answerAskers(iface string, ownPort uint16) []chain {
	asked := chain{name: "asked", kind: nftables.ChainTypeFilter, hook: nftables.ChainHookInput, priority: nftables.ChainPriorityMangle}
	answers := chain{name: "answers", kind: nftables.ChainTypeFilter, hook: nftables.ChainHookOutput, priority: nftables.ChainPriorityRaw}
	asked.rules = []rule{all(toPort(unix.IPPROTO_UDP, ownPort), verdict(expr.VerdictAccept))}
	for _, v := range ipVersions {
		asked.rules = append(asked.rules, all(marked(), fromOpener(), notNamed(expr.MetaKeyIIFNAME, "lo"), toThisMachine(), v.noteAsker()))
		answers.rules = append(answers.rules, all(named(expr.MetaKeyOIFNAME, iface), v.answerAsker()))
	}
	return []chain{asked, answers}
}
