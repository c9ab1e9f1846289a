package datagram

import (
	"encoding/binary"
	"io"
	"net"
	"slices"
	"syscall"
)

// Framed carries datagrams on a byte stream, each behind its length in two bytes,
// big-endian. As on a socket, Read cuts a datagram that its buffer cannot hold.
type Framed struct{ net.Conn }

func (f Framed) Read(b []byte) (int, error) {
	var length [2]byte
	if _, err := io.ReadFull(f.Conn, length[:]); err != nil {
		return 0, err
	}
	size := int(binary.BigEndian.Uint16(length[:]))
	n, err := io.ReadFull(f.Conn, b[:min(size, len(b))])
	if err == nil && n < size {
		_, err = io.CopyN(io.Discard, f.Conn, int64(size-n))
	}
	return n, err
}

func (f Framed) Write(b []byte) (int, error) {
	if len(b) > MaxSize {
		return 0, syscall.EMSGSIZE
	}
	if _, err := f.Conn.Write(slices.Concat(binary.BigEndian.AppendUint16(nil, uint16(len(b))), b)); err != nil {
		return 0, err
	}
	return len(b), nil
}
