package proxy

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"net/netip"
	"slices"
)

// The numbers of RFC 1928.
const (
	socksVersion  = 5
	socksNoAuth   = 0
	socksNoMethod = 0xff
	socksConnect  = 1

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

func readSOCKS(in *bufio.Reader, out io.Writer) (host string, port uint16, err error) {
	f := &fields{in: in}
	if err := greetSOCKS(f, out); err != nil {
		return "", 0, err
	}
	head := f.bytes(4)
	version, command, addressType := head[0], head[1], head[3]
	switch addressType {
	case socksIPv4:
		host = netip.AddrFrom4([4]byte(f.bytes(4))).String()
	case socksIPv6:
		host = netip.AddrFrom16([16]byte(f.bytes(16))).String()
	case socksName:
		host = string(f.bytes(f.byte()))
	default:
		return "", 0, errors.Join(errors.New("no known type of address"), f.err, writeSOCKS(out, socksBadAddressType))
	}
	port = binary.BigEndian.Uint16(f.bytes(2))
	if f.err != nil {
		return "", 0, f.err
	}
	if version != socksVersion || command != socksConnect {
		return "", 0, errors.Join(errors.New("only CONNECT is served"), writeSOCKS(out, socksBadCommand))
	}
	return host, port, nil
}

func greetSOCKS(f *fields, out io.Writer) error {
	if f.byte() != socksVersion {
		return errors.New("only version 5 of SOCKS is served")
	}
	methods := f.bytes(f.byte())
	if f.err != nil {
		return f.err
	}
	if !slices.Contains(methods, socksNoAuth) {
		_, err := out.Write([]byte{socksVersion, socksNoMethod})
		return errors.Join(errors.New("the client insists on a password"), err)
	}
	_, err := out.Write([]byte{socksVersion, socksNoAuth})
	return err
}

func replySOCKS(out io.Writer, outcome error) error {
	code, _ := codes(outcome)
	return writeSOCKS(out, code)
}

// writeSOCKS leaves the bound address zero, since only BIND has a use for it.
func writeSOCKS(out io.Writer, code byte) error {
	_, err := out.Write([]byte{socksVersion, code, 0, socksIPv4, 0, 0, 0, 0, 0, 0})
	return err
}
