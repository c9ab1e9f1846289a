package api

// The codes of streams that fail.
const (
	CodeOffline    Code = "offline"     // the peer does not answer, or the link to it ended
	CodePolicy     Code = "policy"      // the session's policy forbids it
	CodeRefused    Code = "refused"     // nothing listens on the peer's port
	CodeNoReceiver Code = "no_receiver" // nobody at the peer waits for files
)
