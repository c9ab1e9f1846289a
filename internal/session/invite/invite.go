// Package invite holds the text that lets a machine join a session, and the
// proofs that a joiner makes from its secret.
package invite

import (
	"crypto/rand"
	"errors"
	"log/slog"
	"net/netip"

	"google.golang.org/protobuf/proto"

	"tunneld/identity"
	"tunneld/internal/session/roster"
	"tunneld/internal/wire/armor"
	"tunneld/internal/wire/pb"
)

// A Secret is what makes an invite worth guarding. Not even the host keeps it.
type Secret [16]byte

// An Invite names a session's host and the ways to reach it.
type Invite struct {
	Host      identity.ID
	Secret    Secret
	Servers   []roster.Server // without grants
	HostAddrs []string        // host:port
	Pins      []uint64        // see [roster.Roster.Pins]
}

var errMalformed = errors.New("the invite is not well formed; ask the host or another admin to run `tunneld invite` again")

// New draws an invite. It works once the host has added its Key to the roster.
func New(host identity.ID, servers []roster.Server, hostAddrs []string) Invite {
	inv := Invite{Host: host, HostAddrs: hostAddrs}
	rand.Read(inv.Secret[:])
	for _, server := range servers {
		server.Grant = nil
		inv.Servers = append(inv.Servers, server)
	}
	return inv
}

// Session returns the session that the invite leads to.
func (inv Invite) Session() identity.Session { return identity.SessionOf(inv.Host) }

// String returns the text to hand over, secret included.
func (inv Invite) String() string {
	text := &pb.InviteText{Host: inv.Host[:], Secret: inv.Secret[:], HostAddrs: pack(inv.HostAddrs), Pins: inv.Pins}
	for _, s := range inv.Servers {
		text.Servers = append(text.Servers, &pb.InviteText_Server{Id: s.ID[:], Addrs: pack(s.Addrs), Tcp: pack(s.TCP)})
	}
	payload, _ := proto.Marshal(text) // fields of bytes cannot fail
	return armor.Encode(armor.Invite, payload)
}

// LogValue keeps the secret out of logs.
func (inv Invite) LogValue() slog.Value { return slog.StringValue("invite " + inv.Key().Short()) }

// Parse reads an invite as a person pasted it.
func Parse(text string) (Invite, error) {
	payload, err := armor.Decode(armor.Invite, text)
	if err != nil {
		return Invite{}, err
	}
	var m pb.InviteText
	if proto.Unmarshal(payload, &m) != nil || len(m.Host) != len(identity.ID{}) || len(m.Secret) != len(Secret{}) {
		return Invite{}, errMalformed
	}
	inv := Invite{Host: identity.ID(m.Host), Secret: Secret(m.Secret), HostAddrs: unpack(m.HostAddrs), Pins: m.Pins}
	for _, s := range m.Servers {
		id, err := identity.IDFromBytes(s.Id)
		if err != nil {
			return Invite{}, errMalformed
		}
		inv.Servers = append(inv.Servers, roster.Server{ID: id, Addrs: unpack(s.Addrs), TCP: unpack(s.Tcp)})
	}
	if roster.CheckReach(inv.Servers, inv.HostAddrs) != nil {
		return Invite{}, errMalformed
	}
	return inv, nil
}

// pack shortens the addresses that are numeric.
func pack(addrs []string) (packed [][]byte) {
	for _, addr := range addrs {
		b := []byte(addr)
		if numeric, err := netip.ParseAddrPort(addr); err == nil {
			b, _ = numeric.AppendBinary([]byte{0}) // cannot fail
		}
		packed = append(packed, b)
	}
	return packed
}

func unpack(packed [][]byte) (addrs []string) {
	for _, b := range packed {
		addr := string(b)
		var numeric netip.AddrPort
		if len(b) > 0 && b[0] == 0 && numeric.UnmarshalBinary(b[1:]) == nil {
			addr = numeric.String()
		}
		addrs = append(addrs, addr)
	}
	return addrs
}
