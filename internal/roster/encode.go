package roster

import (
	"time"

	"tunneld/identity"
	"tunneld/internal/pb"
)

func encodeTime(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.Unix()
}

func encodeLastAddress(offset uint32) *pb.RosterChange {
	return &pb.RosterChange{Kind: &pb.RosterChange_LastAddress{LastAddress: offset}}
}

func (s Stamp) encode() *pb.RosterStamp {
	if s == (Stamp{}) {
		return nil
	}
	return &pb.RosterStamp{Epoch: s.Epoch, Seq: s.Seq}
}

func (r ranges) encode() *pb.RosterChange {
	out := &pb.RosterRanges{Ipv4: r.v4.String(), Ipv6: r.v6.String()}
	return &pb.RosterChange{Kind: &pb.RosterChange_Ranges{Ranges: out}}
}

func (m Member) encode() *pb.RosterChange {
	out := &pb.RosterMember{
		Id: m.ID[:], Name: m.Name, Address: m.offset, Joined: encodeTime(m.Joined),
		Tags: m.Tags, Ephemeral: m.Ephemeral, Offered: m.Offered.encode(), Approved: m.Approved.encode(),
		NameSet: m.nameSet.encode(), TagsSet: m.tagsSet.encode(),
		OfferedSet: m.offeredSet.encode(), ApprovedSet: m.approvedSet.encode(),
	}
	if m.Guest != nil {
		out.Guest = &pb.RosterGuest{WireguardKey: m.Guest.Key[:], Gateway: m.Guest.Gateway[:]}
	}
	return &pb.RosterChange{Kind: &pb.RosterChange_Member{Member: out}}
}

func (r Routes) encode() *pb.RosterRoutes {
	if r.IsZero() {
		return nil
	}
	out := &pb.RosterRoutes{Exit: r.Exit}
	for _, prefix := range r.Prefixes {
		out.Prefixes = append(out.Prefixes, prefix.String())
	}
	return out
}

func (r Removal) encode() *pb.RosterChange {
	out := &pb.RosterRemoval{Id: r.ID[:], Name: r.Name, Reason: uint32(r.Reason), Time: encodeTime(r.Time)}
	return &pb.RosterChange{Kind: &pb.RosterChange_Removal{Removal: out}}
}

func (inv Invite) encode() *pb.RosterChange {
	return &pb.RosterChange{Kind: &pb.RosterChange_Invite{Invite: &pb.RosterInvite{
		Key: inv.Key[:], Uses: uint32(inv.Uses), Used: uint32(inv.Used),
		Created: encodeTime(inv.Created), Expires: encodeTime(inv.Expires),
		Name: inv.Name, Tags: inv.Tags, Ephemeral: inv.Ephemeral, Revoked: inv.Revoked,
	}}}
}

func (r reach) encode() *pb.RosterChange {
	out := &pb.RosterReach{HostAddrs: r.hostAddrs, ServersSet: r.serversSet.encode(), HostAddrsSet: r.hostAddrsSet.encode()}
	for _, s := range r.servers {
		out.Servers = append(out.Servers, &pb.RosterServer{Id: s.ID[:], Addrs: s.Addrs, Tcp: s.TCP, Grant: s.Grant})
	}
	return &pb.RosterChange{Kind: &pb.RosterChange_Reach{Reach: out}}
}

func (p Policy) encode() *pb.RosterChange {
	out := &pb.RosterPolicy{Source: []byte(p.Source), Names: map[string][]byte{}, Set: p.Set.encode()}
	for name, id := range p.Names {
		out.Names[name] = id[:]
	}
	return &pb.RosterChange{Kind: &pb.RosterChange_Policy{Policy: out}}
}

func (e Event) encode() *pb.RosterChange {
	out := &pb.RosterEvent{Stamp: e.Stamp.encode(), Time: encodeTime(e.Time), Kind: string(e.Kind), Name: e.Name, Detail: e.Detail}
	if e.Member != (identity.ID{}) {
		out.Member = e.Member[:]
	}
	return &pb.RosterChange{Kind: &pb.RosterChange_Event{Event: out}}
}
