package proxy

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"net/netip"
	"slices"
)

// The numbers of RFC 1928 and RFC 1929.
const (
	socksVersion  = 5
	socksNoAuth   = 0
	socksPassword = 2
	socksNoMethod = 0xff

	passwordVersion = 1

	socksConnect   = 1
	socksAssociate = 3

	socksIPv4 = 1
	socksName = 3
	socksIPv6 = 4

	socksSucceeded          = 0
	socksFailure            = 1
	socksNotAllowed         = 2
	socksNetworkUnreachable = 3
	socksHostUnreachable    = 4
	socksRefused            = 5
	socksBadCommand         = 7
	socksBadAddressType     = 8
)

// A fields reads a message piece by piece, and gives zeros after the first error.
type fields struct {
	in  io.Reader
	err error
}

func (f *fields) bytes(n byte) []byte {
	field := make([]byte, n)
	if f.err == nil {
		_, f.err = io.ReadFull(f.in, field)
	}
	return field
}

func (f *fields) byte() byte { return f.bytes(1)[0] }

// target reads an address and a port. It reports whether it knows the type of address.
func (f *fields) target() (t target, known bool) {
	switch f.byte() {
	case socksIPv4:
		t.host = netip.AddrFrom4([4]byte(f.bytes(4))).String()
	case socksIPv6:
		t.host = netip.AddrFrom16([16]byte(f.bytes(16))).String()
	case socksName:
		t.host = string(f.bytes(f.byte()))
	default:
		return t, false
	}
	t.port = binary.BigEndian.Uint16(f.bytes(2))
	return t, true
}

func (t target) appendTo(b []byte) []byte {
	switch addr, err := netip.ParseAddr(t.host); {
	case err != nil || addr.String() != t.host || addr.Zone() != "":
		b = append(append(b, socksName, byte(len(t.host))), t.host...)
	case addr.Is4():
		b = append(append(b, socksIPv4), addr.AsSlice()...)
	default:
		b = append(append(b, socksIPv6), addr.AsSlice()...)
	}
	return binary.BigEndian.AppendUint16(b, t.port)
}

func (s *server) readSOCKS(in *bufio.Reader, out io.Writer) (request, error) {
	f := &fields{in: in}
	if err := s.greetSOCKS(f, out); err != nil {
		return request{}, err
	}
	head := f.bytes(3)
	version, command := head[0], head[1]
	to, known := f.target()
	switch {
	case f.err != nil:
		return request{}, f.err
	case !known:
		return request{}, errors.Join(errors.New("no known type of address"), writeSOCKS(out, socksBadAddressType, unbound))
	case version != socksVersion || command != socksConnect && command != socksAssociate:
		return request{}, errors.Join(errors.New("only CONNECT and UDP ASSOCIATE are served"), writeSOCKS(out, socksBadCommand, unbound))
	}
	return request{to, command == socksAssociate}, nil
}

func (s *server) greetSOCKS(f *fields, out io.Writer) error {
	if f.byte() != socksVersion {
		return errors.New("only version 5 of SOCKS is served")
	}
	methods := f.bytes(f.byte())
	if f.err != nil {
		return f.err
	}
	method := byte(socksNoAuth)
	if s.Password != "" {
		method = socksPassword
	}
	if !slices.Contains(methods, method) {
		_, err := out.Write([]byte{socksVersion, socksNoMethod})
		return errors.Join(errors.New("the client and the proxy differ over whether there is a password"), err)
	}
	if _, err := out.Write([]byte{socksVersion, method}); err != nil || method == socksNoAuth {
		return err
	}
	return s.checkPassword(f, out)
}

// checkPassword follows RFC 1929, and takes any user name.
func (s *server) checkPassword(f *fields, out io.Writer) error {
	version := f.byte()
	f.bytes(f.byte())
	password := f.bytes(f.byte())
	if f.err != nil {
		return f.err
	}
	if version != passwordVersion || !s.admits(string(password)) {
		_, err := out.Write([]byte{passwordVersion, socksFailure})
		return errors.Join(errPassword, err)
	}
	_, err := out.Write([]byte{passwordVersion, socksSucceeded})
	return err
}

// unbound is the address in a reply whose client has no use for one.
var unbound = netip.AddrPortFrom(netip.IPv4Unspecified(), 0)

func replySOCKS(out io.Writer, outcome error) error {
	code, _ := codes(outcome)
	return writeSOCKS(out, code, unbound)
}

func writeSOCKS(out io.Writer, code byte, bound netip.AddrPort) error {
	at := target{bound.Addr().Unmap().WithZone("").String(), bound.Port()}
	_, err := out.Write(at.appendTo([]byte{socksVersion, code, 0}))
	return err
}
