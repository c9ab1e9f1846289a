package roster

import (
	"errors"
	"math"
	"net/netip"
	"slices"
	"strings"
	"time"
	"unicode"

	"google.golang.org/protobuf/proto"

	"tunneld/identity"
	"tunneld/internal/wire/pb"
)

// A decoder turns messages into values, and remembers its first error.
type decoder struct{ err error }

func (d *decoder) check(err error) {
	if d.err == nil {
		d.err = err
	}
}

var errUnknownKind = errors.New("it holds something that this version of tunneld does not know; upgrade tunneld")

// unmarshal is for level 2, where nothing may be ignored.
func (d *decoder) unmarshal(b []byte, m proto.Message) {
	if d.check(proto.Unmarshal(b, m)); d.err != nil {
		return
	}
	size := proto.Size(m)
	d.check(proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(b, m))
	if proto.Size(m) != size {
		d.check(errUnknownKind)
	}
}

func (d *decoder) id(b []byte) identity.ID {
	id, err := identity.IDFromBytes(b)
	d.check(err)
	return id
}

// count refuses one that an int of 32 bits cannot hold.
func (d *decoder) count(n uint32) int {
	if n > math.MaxInt32 {
		d.check(errors.New("it counts more uses than an invite can have"))
	}
	return int(n)
}

func (d *decoder) span(seconds int64) time.Duration {
	if seconds < 0 || seconds > int64(MaxLasts/time.Second) {
		d.check(errors.New("it gives access for longer than a hundred years"))
	}
	return time.Duration(seconds) * time.Second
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
	const earliest, latest = -1 << 35, 1 << 37 // JSON takes only years of four digits
	return time.Unix(min(max(seconds, earliest), latest), 0).UTC()
}

func decodeStamp(s *pb.RosterStamp) Stamp { return Stamp{s.GetEpoch(), s.GetSeq()} }

func (d *decoder) ranges(in *pb.RosterRanges) ranges {
	r := ranges{d.prefix(in.GetIpv4()), d.prefix(in.GetIpv6())}
	if !r.v4.Addr().Is4() || r.v4.Bits() < widestRange || r.v4.Bits() > narrowestRange || r.v6.Bits() != range6Bits {
		d.check(errors.New("its address ranges are of the wrong size"))
	}
	return r
}

func (d *decoder) member(in *pb.RosterMember) Member {
	d.label(in.Name)
	return d.edit(in)
}

func (d *decoder) edit(in *pb.RosterMember) Member {
	if in.NameSet != nil {
		d.label(in.Name)
	}
	m := Member{
		ID: d.id(in.Id), Name: in.Name, offset: in.Address, Joined: decodeTime(in.Joined),
		Tags: d.labels(in.Tags), Ephemeral: in.Ephemeral, Offered: d.routes(in.Offered), Approved: d.routes(in.Approved),
		nameSet: decodeStamp(in.NameSet), tagsSet: decodeStamp(in.TagsSet),
		offeredSet: decodeStamp(in.OfferedSet), approvedSet: decodeStamp(in.ApprovedSet),
		Software: DecodeSoftware(in.Software), softwareSet: decodeStamp(in.SoftwareSet), addressSet: decodeStamp(in.AddressSet),
		Person: d.person(in.Person), personSet: decodeStamp(in.PersonSet),
		Standing: decodeStanding(in.Standing), standingSet: decodeStamp(in.StandingSet),
		forerunners: d.forerunners(in), forerunnersSet: decodeStamp(in.ForerunnersSet),
		Relay: d.relay(in.Relay), relaySet: decodeStamp(in.RelaySet),
	}
	if j := in.Joining; j != nil {
		m.joining = &joining{d.id(j.Invite), d.count(j.Use), j.Voucher, j.Position}
	}
	if in.Guest != nil {
		m.Guest = &Guest{Key: d.id(in.Guest.WireguardKey), Gateway: d.id(in.Guest.Gateway)}
	}
	return m
}

// DecodeSoftware undoes [Software.Encode].
func DecodeSoftware(in *pb.RosterSoftware) Software {
	return Software{Level(in.GetLevel()), in.GetVersion(), in.GetSystem()}.clean()
}

func (d *decoder) silence(in *pb.RosterSilence) Silence {
	if in.Seconds != 0 && (in.Seconds < int64(minSilence/time.Second) || in.Seconds > int64(maxSilence/time.Second)) {
		d.check(errors.New("its time of silence is out of bounds"))
	}
	return Silence{time.Duration(in.Seconds) * time.Second, in.Strict, decodeStamp(in.Set)}
}

func (d *decoder) routes(in *pb.RosterRoutes) Routes {
	r := Routes{Exit: in.GetExit()}
	for _, text := range in.GetPrefixes() {
		r.Prefixes = append(r.Prefixes, d.prefix(text))
	}
	for _, text := range in.GetNoNat() {
		r.NoNAT = append(r.NoNAT, d.prefix(text))
	}
	for shown, lan := range in.GetMapped() {
		if prefix := d.prefix(shown); prefix.String() == shown {
			d.check(r.putMapping(prefix, d.prefix(lan)))
		} else { // two spellings would leave the outcome to the order of a map
			d.check(errors.New("a mapped subnet is not in its stored form"))
		}
	}
	r.Prefixes, r.NoNAT = slices.Clip(r.Prefixes), slices.Clip(r.NoNAT)
	return r
}

// ParseOffer reads the result of [Routes.Message].
func ParseOffer(in *pb.RouteOffer) (Routes, error) {
	if max(len(in.GetPrefixes()), len(in.GetNoNat()), len(in.GetMapped())) > MaxRoutes {
		return Routes{}, errTooManyRoutes
	}
	var d decoder
	routes := d.routes(&pb.RosterRoutes{Prefixes: in.GetPrefixes(), Exit: in.GetExit(), NoNat: in.GetNoNat(), Mapped: in.GetMapped()})
	return routes, d.err
}

func (d *decoder) removal(in *pb.RosterRemoval) Removal {
	return Removal{ID: d.id(in.Id), Name: d.label(in.Name), Reason: Reason(in.Reason), Time: decodeTime(in.Time), Ephemeral: in.Ephemeral}
}

func (d *decoder) invite(in *pb.RosterInvite) *Invite {
	inv := &Invite{
		Key: d.id(in.Key), Uses: d.count(in.Uses), Used: d.count(in.Used),
		Created: decodeTime(in.Created), Expires: decodeTime(in.Expires),
		Name: printable(in.Name), Tags: d.labels(in.Tags), Ephemeral: in.Ephemeral, Revoked: in.Revoked,
		servers: slices.Clip(in.Servers),
		User:    d.person(&pb.RosterPerson{User: in.User}).User, Lasts: d.span(in.Lasts), Approve: in.Approve, SignIn: in.SignIn, Trust: d.trust(in.Trust),
	}
	if len(in.Replaces) > 0 {
		inv.Replaces = d.id(in.Replaces)
	}
	return inv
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
	p := Policy{Source: string(in.Source), Names: map[string]identity.ID{}, Set: decodeStamp(in.Set), entry: decodeStamp(in.Entry)}
	p.Approvals = d.approvals(in.Approvals)
	for _, stamp := range in.Seen {
		p.seen = append(p.seen, decodeStamp(stamp))
	}
	for name, id := range in.Names {
		p.Names[d.label(name)] = d.id(id)
	}
	return p
}

func (d *decoder) event(in *pb.RosterEvent) *Event {
	e := &Event{
		Stamp: decodeStamp(in.Stamp), Time: decodeTime(in.Time),
		Kind: EventKind(printable(in.Kind)), Name: printable(in.Name), Detail: printable(in.Detail),
		Admin: printable(in.Admin), User: printable(in.User),
	}
	for _, s := range in.Kept {
		e.Kept = append(e.Kept, decodeStamp(s))
	}
	if len(in.By) > 0 {
		e.By = d.id(in.By)
	}
	if len(in.Member) > 0 {
		e.Member = d.id(in.Member)
	}
	return e
}
