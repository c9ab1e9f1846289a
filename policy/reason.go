package policy

// A Reason says why a packet was dropped.
type Reason uint8

// The reasons.
const (
	pass             Reason = iota
	Malformed               // not a whole IPv4 or IPv6 packet, or its headers hide its ports
	WrongSource             // the sender does not answer for the source
	WrongDestination        // the receiver does not answer for the destination
	NoRule                  // no rule allows it, and it is no reply
	Revoked                 // its connection was allowed, and no longer is
	NotAReply               // from a subnet or the internet, unasked
	UnrelatedError          // an ICMP error about no open flow
	StrayFragment           // the first fragment of its packet did not pass
	SourceRouted            // it asks to travel on from its destination
	reasons
)

var reasonNames = [reasons]string{
	Malformed:        "malformed",
	WrongSource:      "wrong_source",
	WrongDestination: "wrong_destination",
	NoRule:           "no_rule",
	Revoked:          "revoked",
	NotAReply:        "not_a_reply",
	UnrelatedError:   "unrelated_error",
	StrayFragment:    "stray_fragment",
	SourceRouted:     "source_routed",
}

// String returns the reason's name in counters and logs, which never changes.
func (r Reason) String() string { return reasonNames[r] }
