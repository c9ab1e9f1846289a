package roster

import (
	"time"

	"tunneld/identity"
	"tunneld/internal/wire/pb"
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
	out.Software, out.SoftwareSet, out.AddressSet = m.Software.Encode(), m.softwareSet.encode(), m.addressSet.encode()
	out.Person, out.PersonSet = m.Person.encode(), m.personSet.encode()
	out.Standing, out.StandingSet = m.Standing.encode(), m.standingSet.encode()
	out.Relay, out.RelaySet = m.Relay.Encode(), m.relaySet.encode()
	if out.ForerunnersSet = m.forerunnersSet.encode(); out.ForerunnersSet != nil {
		for _, id := range m.forerunners {
			out.Forerunners = append(out.Forerunners, id[:])
		}
	}
	if j := m.joining; j != nil {
		out.Joining = &pb.RosterJoining{Invite: j.invite[:], Use: uint32(j.use), Voucher: j.voucher, Position: j.position}
	}
	if m.Guest != nil {
		out.Guest = &pb.RosterGuest{WireguardKey: m.Guest.Key[:], Gateway: m.Guest.Gateway[:]}
	}
	return &pb.RosterChange{Kind: &pb.RosterChange_Member{Member: out}}
}

// encodeEdit holds only the fields that have a stamp.
func (m Member) encodeEdit() *pb.RosterChange {
	edit := Member{ID: m.ID}
	edit.takeLatest(&m)
	return &pb.RosterChange{Kind: &pb.RosterChange_Edit{Edit: edit.encode().GetMember()}}
}

// Encode returns nil for the zero Software.
func (s Software) Encode() *pb.RosterSoftware {
	if s == (Software{}) {
		return nil
	}
	return &pb.RosterSoftware{Level: uint32(s.Level), Version: s.Version, System: s.System}
}

func (u use) encode() *pb.RosterChange {
	out := &pb.InviteUse{Key: u.key[:], Chain: u.chain, Count: uint32(u.count), Revoked: u.revoked, Limit: uint32(u.limit)}
	return &pb.RosterChange{Kind: &pb.RosterChange_Use{Use: out}}
}

func encodeForgetInvite(key identity.ID) *pb.RosterChange {
	return &pb.RosterChange{Kind: &pb.RosterChange_ForgetInvite{ForgetInvite: key[:]}}
}

func (s Silence) encode() *pb.RosterChange {
	out := &pb.RosterSilence{Seconds: int64(s.After / time.Second), Strict: s.Strict, Set: s.set.encode()}
	return &pb.RosterChange{Kind: &pb.RosterChange_Silence{Silence: out}}
}

func (o origin) encode() *pb.RosterChange {
	return &pb.RosterChange{Kind: &pb.RosterChange_Origin{Origin: &pb.ChainOrigin{Began: o.began, Restored: o.restored, Closes: o.closes}}}
}

func (r Routes) encode() *pb.RosterRoutes {
	if r.IsZero() {
		return nil
	}
	out := &pb.RosterRoutes{Exit: r.Exit, Mapped: make(map[string]string, len(r.Mapped))}
	for shown, lan := range r.Mapped {
		out.Mapped[shown.String()] = lan.String()
	}
	for _, prefix := range r.Prefixes {
		out.Prefixes = append(out.Prefixes, prefix.String())
	}
	for _, prefix := range r.NoNAT {
		out.NoNat = append(out.NoNat, prefix.String())
	}
	return out
}

// Message returns r as a router sends it to an admin.
func (r Routes) Message() *pb.RouteOffer {
	out := r.encode()
	return &pb.RouteOffer{Prefixes: out.GetPrefixes(), Exit: out.GetExit(), NoNat: out.GetNoNat(), Mapped: out.GetMapped()}
}

func (r Removal) encode() *pb.RosterChange {
	out := &pb.RosterRemoval{Id: r.ID[:], Name: r.Name, Reason: uint32(r.Reason), Time: encodeTime(r.Time), Ephemeral: r.Ephemeral}
	return &pb.RosterChange{Kind: &pb.RosterChange_Removal{Removal: out}}
}

func (inv Invite) encode() *pb.RosterChange {
	out := &pb.RosterInvite{
		Key: inv.Key[:], Uses: uint32(inv.Uses), Used: uint32(inv.Used),
		Created: encodeTime(inv.Created), Expires: encodeTime(inv.Expires),
		Name: inv.Name, Tags: inv.Tags, Ephemeral: inv.Ephemeral, Revoked: inv.Revoked, Servers: inv.servers,
		User: inv.User, Lasts: int64(inv.Lasts / time.Second), Approve: inv.Approve, SignIn: inv.SignIn, Trust: inv.Trust.encode(),
	}
	if inv.Replaces != (identity.ID{}) {
		out.Replaces = inv.Replaces[:]
	}
	return &pb.RosterChange{Kind: &pb.RosterChange_Invite{Invite: out}}
}

func (r reach) encode() *pb.RosterChange {
	out := &pb.RosterReach{HostAddrs: r.hostAddrs, ServersSet: r.serversSet.encode(), HostAddrsSet: r.hostAddrsSet.encode()}
	for _, s := range r.servers {
		out.Servers = append(out.Servers, &pb.RosterServer{Id: s.ID[:], Addrs: s.Addrs, Tcp: s.TCP, Grant: s.Grant})
	}
	return &pb.RosterChange{Kind: &pb.RosterChange_Reach{Reach: out}}
}

func (p Policy) encode() *pb.RosterChange {
	out := &pb.RosterPolicy{Source: []byte(p.Source), Names: map[string][]byte{}, Set: p.Set.encode(), Entry: p.entry.encode()}
	out.Approvals = p.Approvals.encode()
	for _, stamp := range p.seen {
		out.Seen = append(out.Seen, &pb.RosterStamp{Epoch: stamp.Epoch, Seq: stamp.Seq})
	}
	for name, id := range p.Names {
		out.Names[name] = id[:]
	}
	return &pb.RosterChange{Kind: &pb.RosterChange_Policy{Policy: out}}
}

func (e Event) encode() *pb.RosterChange {
	out := &pb.RosterEvent{Stamp: e.Stamp.encode(), Time: encodeTime(e.Time), Kind: string(e.Kind), Name: e.Name, Detail: e.Detail}
	if out.Admin, out.User = e.Admin, e.User; e.By != (identity.ID{}) {
		out.By = e.By[:]
	}
	if e.Member != (identity.ID{}) {
		out.Member = e.Member[:]
	}
	for _, s := range e.Kept {
		out.Kept = append(out.Kept, s.encode())
	}
	return &pb.RosterChange{Kind: &pb.RosterChange_Event{Event: out}}
}
