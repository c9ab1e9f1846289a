package policy

// A Reason says why a packet was dropped.
type Reason uint8

// The reasons.
const (
	pass             Reason = iota
	malformed               // not a whole IPv4 or IPv6 packet, or its headers hide its ports
	wrongSource             // the sender does not answer for the source
	wrongDestination        // the receiver does not answer for the destination
	noRule                  // no rule allows it, and it is no reply
	revoked                 // its connection was allowed, and no longer is
	notAReply               // from a subnet or the internet, unasked
	unrelatedError          // an ICMP error about no open flow
	strayFragment           // the first fragment of its packet did not pass
	sourceRouted            // it asks to travel on from its destination
	evicted                 // its flow is allowed, but lost its place in a full table
	reasons
)

var reasonNames = [reasons]string{
	malformed:        "malformed",
	wrongSource:      "wrong_source",
	wrongDestination: "wrong_destination",
	noRule:           "no_rule",
	revoked:          "revoked",
	notAReply:        "not_a_reply",
	unrelatedError:   "unrelated_error",
	strayFragment:    "stray_fragment",
	sourceRouted:     "source_routed",
	evicted:          "evicted",
}

// String returns the reason's name in counters and logs, which never changes.
func (r Reason) String() string { return reasonNames[r] }
