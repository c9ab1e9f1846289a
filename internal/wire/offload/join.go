package offload

import (
	"bytes"

	"tunneld/internal/wire"
)

const (
	maxRun = 1<<16 - 1
	// maxSegments is the most datagrams that every kernel takes in one run of UDP.
	maxSegments = 64
	// minTrainSegment keeps a peer from having our kernel cut a train into crumbs.
	minTrainSegment = 500
)

// A Joiner makes runs of packets that follow each other in one flow. It copies no
// payload that joins: the next packet is put where its headers cover the end of the
// run, and what they covered is then put back.
//
// Each call to Space is followed by one to Add.
type Joiner struct {
	Runs Runs
	// Emit borrows each frame, in order, and may change it.
	Emit func(Frame)

	buffer []byte
	run    Frame // at the start of buffer; empty unless it could grow
	// transport, headers and segment are those of its first packet.
	transport
	headers, covered [maxHeaders]byte
	segment, count   int
}

// Space returns the place for the next packet, of about size bytes. It has room for
// that or for [wire.MinTrain] bytes, whichever is more.
func (j *Joiner) Space(size int) []byte {
	if j.buffer == nil {
		j.buffer = make([]byte, maxRun+wire.MinTrain)
	}
	if j.next()+size > maxRun {
		j.Flush()
	}
	copy(j.covered[:], j.run.Packet[j.next():])
	return j.buffer[j.next():][:0]
}

// next returns where in the buffer the next packet goes.
func (j *Joiner) next() int { return max(len(j.run.Packet)-j.end, 0) }

// Add takes the size of what was put in Space, 0 for nothing, and whether its
// checksum is left to fill in. It reports whether that was a packet or a train.
func (j *Joiner) Add(size int, unsummed bool) bool {
	packet, tail := Trim(j.buffer[j.next():][:size]), j.run.Packet[j.next():]
	if packet == nil {
		copy(tail, j.covered[:])
		return false
	}
	if j.count == 0 {
		return j.begin(packet, unsummed)
	}
	if j.continues(packet) && (unsummed || j.sumIsRight(packet)) {
		j.extend(packet, tail)
		return true
	}
	var own [maxHeaders]byte
	copy(own[:], tail)
	copy(tail, j.covered[:])
	j.Flush()
	copy(tail, own[:])
	return j.begin(j.buffer[:copy(j.buffer, packet)], unsummed)
}

// begin starts a run, or emits a packet that cannot start one.
func (j *Joiner) begin(packet []byte, unsummed bool) bool {
	f, t := Frame{Packet: packet}, findTransport(packet)
	switch {
	case len(packet) >= wire.MinTrain:
		return j.emitTrain(packet, t)
	case unsummed && t == transport{}:
		return false
	case unsummed:
		f.unsummed = t
	}
	if !j.mayBegin(packet, t) || !unsummed && !t.sumIsRight(packet) {
		j.Emit(f)
		return true
	}
	j.run, j.transport, j.segment, j.count = f, t, len(packet)-t.end, 1
	copy(j.headers[:], packet[:t.end])
	return true
}

func (j *Joiner) mayBegin(packet []byte, t transport) bool {
	switch {
	case len(packet) == t.end:
	case t.protocol == protocolTCP:
		return j.Runs.TCP && packet[t.start+tcpFlagsOffset]&^tcpECE == tcpACK
	case t.protocol == protocolUDP:
		return j.Runs.UDP && statesOwnSize(packet[t.start:])
	}
	return false
}

func statesOwnSize(udp []byte) bool { return int(be.Uint16(udp[4:])) == len(udp) }

// emitTrain takes a train's segment size from its checksum field.
func (j *Joiner) emitTrain(packet []byte, t transport) bool {
	if t.protocol != protocolTCP || len(packet) > wire.MaxTrain {
		return false
	}
	segment := int(be.Uint16(t.sumField(packet)))
	if segment < minTrainSegment || segment+t.end >= wire.MinTrain {
		return false
	}
	j.Emit(Frame{packet, segment, t})
	return true
}

// continues reports whether cutting the run, with packet's payload added, would give
// packet again. Only the ID of an IPv4 packet that may not be fragmented can differ.
func (j *Joiner) continues(packet []byte) bool {
	const dontFragment = 0x40
	first, payload := j.headers[:j.end], len(packet)-j.end
	if payload <= 0 || payload > j.segment || len(j.run.Packet)+payload > maxRun {
		return false
	}
	same := func(from, to int) bool { return bytes.Equal(packet[from:to], first[from:to]) }
	ports := j.start + 4
	if isIPv6(first) {
		if !same(0, 4) || !same(6, ports) {
			return false
		}
	} else if !same(0, 2) || !same(6, 10) || !same(12, ports) ||
		first[6]&dontFragment == 0 && be.Uint16(packet[4:]) != be.Uint16(first[4:])+uint16(j.count) {
		return false
	}
	if j.protocol == protocolUDP {
		return statesOwnSize(packet[j.start:])
	}
	flags, sum := j.start+tcpFlagsOffset, j.start+tcpSumOffset
	return be.Uint32(packet[ports:]) == be.Uint32(first[ports:])+uint32(j.count*j.segment) &&
		same(ports+4, flags) && packet[flags]&^tcpPSH == first[flags] && same(flags+1, sum) && same(sum+2, j.end)
}

// extend adds a packet whose headers cover tail, and emits the run if that ends it.
func (j *Joiner) extend(packet, tail []byte) {
	payload := len(packet) - j.end
	pushed := j.protocol == protocolTCP && packet[j.start+tcpFlagsOffset]&tcpPSH != 0
	copy(tail, j.covered[:])
	j.run = Frame{j.buffer[:len(j.run.Packet)+payload], j.segment, j.transport}
	if pushed {
		j.buffer[j.start+tcpFlagsOffset] |= tcpPSH
	}
	if j.count++; pushed || payload < j.segment || j.count == maxSegments {
		j.Flush()
	}
}

// Flush emits the run so far.
func (j *Joiner) Flush() {
	if j.count > 1 {
		j.stateSize(j.run.Packet)
	}
	if j.count > 0 {
		j.Emit(j.run)
	}
	j.run, j.count = Frame{}, 0
}
