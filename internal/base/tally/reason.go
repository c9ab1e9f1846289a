package tally

// A Reason says why a packet was dropped. The filter's verdicts are not among
// them: those are the policy's to name.
type Reason uint8

// The reasons.
const (
	NoRoute         Reason = iota // no peer owns the destination
	ForgedSource                  // the sender does not own the source
	HoldFull                      // too many packets wait for a peer's keys
	HoldExpired                   // the keys did not come in time
	NoKeys                        // sealed with keys that we do not have
	InboxFull                     // decryption has fallen behind
	LinkQueueFull                 // the links' QUIC has fallen behind
	TooLarge                      // for the tunnel, or for a guest
	ForgedSeal                    // it did not open with the keys that it names
	Replayed                      // it has been opened before, or is too old to tell
	Incomplete                    // a piece of it did not come
	BadPacket                     // what was sealed is no IP packet
	WriteFailed                   // the interface refused it
	SocketFull                    // shed unopened, so that Pings and links still get in
	NoPath                        // too many datagrams wait for a path, or none came
	SendFailed                    // the socket refused it
	StreamFull                    // the TCP stream to a server is too slow
	UnknownSender                 // it came by no known path
	BadDatagram                   // it is none of ours
	Unauthentic                   // a stranger's Ping or its kin, or a forged one
	UnboundSender                 // the server does not know the sender, or has not registered it
	UnknownReceiver               // the receiver is not registered in the sender's session
	NotAllowed                    // a joiner may talk only with the host
	RateLimit                     // the sender is over its limit
	QueueFull                     // the receiver's TCP stream, or the server's QUIC, is behind
	BadFrame                      // the server cannot read it
	RelaySendFailed               // the server's socket refused it
	reasons
)

var reasonNames = [reasons]struct{ layer, name string }{
	NoRoute:         {"tunnel", "no_route"},
	ForgedSource:    {"tunnel", "forged_source"},
	HoldFull:        {"tunnel", "hold_full"},
	HoldExpired:     {"tunnel", "hold_expired"},
	NoKeys:          {"tunnel", "no_keys"},
	InboxFull:       {"tunnel", "inbox_full"},
	LinkQueueFull:   {"tunnel", "link_queue_full"},
	TooLarge:        {"tunnel", "too_large"},
	ForgedSeal:      {"tunnel", "unauthentic"},
	Replayed:        {"tunnel", "replayed"},
	Incomplete:      {"tunnel", "incomplete"},
	BadPacket:       {"tunnel", "malformed"},
	WriteFailed:     {"tunnel", "write_failed"},
	SocketFull:      {"punch", "socket_full"},
	NoPath:          {"punch", "no_path"},
	SendFailed:      {"punch", "send_failed"},
	StreamFull:      {"punch", "queue_full"},
	UnknownSender:   {"punch", "unknown_sender"},
	BadDatagram:     {"punch", "malformed"},
	Unauthentic:     {"punch", "unauthentic"},
	UnboundSender:   {RelayLayer, "unbound_sender"},
	UnknownReceiver: {RelayLayer, "unknown_receiver"},
	NotAllowed:      {RelayLayer, "not_allowed"},
	RateLimit:       {RelayLayer, "rate_limit"},
	QueueFull:       {RelayLayer, "queue_full"},
	BadFrame:        {RelayLayer, "malformed"},
	RelaySendFailed: {RelayLayer, "send_failed"},
}

// RelayLayer is the layer of a rendezvous's reasons.
const RelayLayer = "relay"

// Layer names the part that drops for this reason.
func (r Reason) Layer() string { return reasonNames[r].layer }

// String returns the reason's name within its layer, which never changes.
func (r Reason) String() string { return reasonNames[r].name }
