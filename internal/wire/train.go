package wire

// A train is a run of TCP segments that the kernel handed over as one packet,
// and that crosses the tunnel as one: sealed once, split only into fragments, and
// given to the peer's kernel whole. Its TCP checksum field holds the size of its
// segments instead, since the seal already proves it intact.
//
// Any IP packet of MinTrain bytes or more is a train. One lost fragment loses it
// all, so short runs travel as ordinary packets. So do all runs, on a path that
// loses many.
const (
	MinTrain = 20_000
	MaxTrain = 65_000
)
