package roster

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
	"time"
	"unicode"

	"tunneld/identity"
	"tunneld/internal/pb"
)

// A decoder turns messages into values, and remembers its first error.
type decoder struct{ err error }

func (d *decoder) check(err error) {
	if d.err == nil {
		d.err = err
	}
}

func (d *decoder) id(b []byte) identity.ID {
	id, err := identity.IDFromBytes(b)
	d.check(err)
	return id
}

func (d *decoder) prefix(text string) netip.Prefix {
	prefix, err := netip.ParsePrefix(text)
	d.check(err)
	return prefix.Masked()
}

func (d *decoder) label(text string) string {
	d.check(checkLabel(text))
	return text
}

func (d *decoder) labels(texts []string) []string {
	for _, text := range texts {
		d.label(text)
	}
	return slices.Clip(texts)
}

// printable makes text safe for a terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

func decodeTime(seconds int64) time.Time {
	if seconds == 0 {
		return time.Time{}
	}
	return time.Unix(seconds, 0).UTC()
}

func decodeStamp(s *pb.RosterStamp) Stamp { return Stamp{s.GetEpoch(), s.GetSeq()} }

func (d *decoder) ranges(in *pb.RosterRanges) ranges {
	r := ranges{d.prefix(in.Ipv4), d.prefix(in.Ipv6)}
	if !r.v4.Addr().Is4() || r.v4.Bits() < widestRange || r.v4.Bits() > narrowestRange || r.v6.Bits() != range6Bits {
		d.check(errors.New("its address ranges are of the wrong size"))
	}
	return r
}

func (d *decoder) member(in *pb.RosterMember) Member {
	m := Member{
		ID: d.id(in.Id), Name: d.label(in.Name), offset: in.Address, Joined: decodeTime(in.Joined),
		Tags: d.labels(in.Tags), Ephemeral: in.Ephemeral, Offered: d.routes(in.Offered), Approved: d.routes(in.Approved),
		nameSet: decodeStamp(in.NameSet), tagsSet: decodeStamp(in.TagsSet),
		offeredSet: decodeStamp(in.OfferedSet), approvedSet: decodeStamp(in.ApprovedSet),
	}
	if in.Guest != nil {
		m.Guest = &Guest{Key: d.id(in.Guest.WireguardKey), Gateway: d.id(in.Guest.Gateway)}
	}
	return m
}

func (d *decoder) routes(in *pb.RosterRoutes) Routes {
	r := Routes{Exit: in.GetExit()}
	for _, text := range in.GetPrefixes() {
		r.Prefixes = append(r.Prefixes, d.prefix(text))
	}
	r.Prefixes = slices.Clip(r.Prefixes)
	return r
}

func (d *decoder) removal(in *pb.RosterRemoval) Removal {
	return Removal{ID: d.id(in.Id), Name: d.label(in.Name), Reason: Reason(in.Reason), Time: decodeTime(in.Time)}
}

func (d *decoder) invite(in *pb.RosterInvite) *Invite {
	return &Invite{
		Key: d.id(in.Key), Uses: int(in.Uses), Used: int(in.Used),
		Created: decodeTime(in.Created), Expires: decodeTime(in.Expires),
		Name: printable(in.Name), Tags: d.labels(in.Tags), Ephemeral: in.Ephemeral, Revoked: in.Revoked,
	}
}

func (d *decoder) reach(in *pb.RosterReach) reach {
	r := reach{
		hostAddrs:  slices.Clone(in.HostAddrs),
		serversSet: decodeStamp(in.ServersSet), hostAddrsSet: decodeStamp(in.HostAddrsSet),
	}
	for _, s := range in.Servers {
		r.servers = append(r.servers, Server{d.id(s.Id), slices.Clone(s.Addrs), slices.Clone(s.Tcp), slices.Clone(s.Grant)})
	}
	r.servers, r.hostAddrs = slices.Clip(r.servers), slices.Clip(r.hostAddrs)
	d.check(CheckReach(r.servers, r.hostAddrs))
	return r
}

func (d *decoder) policy(in *pb.RosterPolicy) Policy {
	p := Policy{Source: string(in.Source), Names: map[string]identity.ID{}, Set: decodeStamp(in.Set)}
	for name, id := range in.Names {
		p.Names[d.label(name)] = d.id(id)
	}
	return p
}

func (d *decoder) event(in *pb.RosterEvent) *Event {
	e := &Event{
		Stamp: decodeStamp(in.Stamp), Time: decodeTime(in.Time),
		Kind: EventKind(printable(in.Kind)), Name: printable(in.Name), Detail: printable(in.Detail),
	}
	if len(in.Member) > 0 {
		e.Member = d.id(in.Member)
	}
	return e
}
