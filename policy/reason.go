package policy

// A Reason says why a packet was dropped.
type Reason uint8

// The reasons.
const (
	Malformed        Reason = iota // not a whole IPv4 or IPv6 packet
	WrongSource                    // the source is not an address of the sender
	WrongDestination               // the destination is not an address of the receiver
	reasons
)

var reasonNames = [reasons]string{
	Malformed:        "malformed",
	WrongSource:      "wrong_source",
	WrongDestination: "wrong_destination",
}

// String returns the reason's name in counters and logs, which never changes.
func (r Reason) String() string { return reasonNames[r] }
