package tally

// A Method is how a round of punching tries to get through.
type Method uint8

// The methods.
const (
	Candidates Method = iota // the addresses of the two main sockets
	NewSocket                // a new socket on each side
	Predict                  // the next ports of a NAT that counts upward
	Spray                    // many ports, for a NAT that picks them at random
	NoMethod                 // none suits the two NATs, or the round ended before one was chosen
	methods
)

func (m Method) String() string {
	return [methods]string{"candidates", "new_socket", "predict", "spray", "none"}[m]
}

// A Result is how a round of punching ended.
type Result uint8

// The results.
const (
	Punched   Result = iota // the path was direct by its end
	Missed                  // it ran its course, and the path was not
	Abandoned               // it was cut short, or the peer did not take part
	results
)

func (r Result) String() string { return [results]string{"direct", "missed", "abandoned"}[r] }
