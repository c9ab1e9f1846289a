package websock

import (
	"encoding/binary"
	"errors"
	"io"

	"tunneld/internal/machine/underlay"
)

// A record is one batch, after its size and its segment size in two bytes each.
const recordHeader = 4

var errBadRecord = errors.New("not a batch of datagrams")

func appendRecord(b, batch []byte, segment int) []byte {
	b = binary.BigEndian.AppendUint16(b, uint16(len(batch)))
	b = binary.BigEndian.AppendUint16(b, uint16(segment))
	return append(b, batch...)
}

// recordSize measures the record that b starts with.
func recordSize(b []byte) int { return recordHeader + int(binary.BigEndian.Uint16(b)) }

// recordShape reads the header that b starts with.
func recordShape(b []byte) (size, segment int) {
	return int(binary.BigEndian.Uint16(b)), int(binary.BigEndian.Uint16(b[2:]))
}

// readRecord reads a record's batch into b.
func readRecord(r io.Reader, b []byte) (n, segment int, err error) {
	if _, err := io.ReadFull(r, b[:recordHeader]); err != nil {
		return 0, 0, err
	}
	n, segment = recordShape(b)
	if segment == 0 || segment > n || n > min(len(b), underlay.MaxBatch, segment*underlay.MaxSegments) {
		return 0, 0, errBadRecord
	}
	_, err = io.ReadFull(r, b[:n])
	return n, segment, err
}
