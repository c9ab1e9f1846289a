package wire

// A train is a run of TCP segments that a released node sends as one packet: sealed
// once, and split only into fragments. Its TCP checksum field holds the size of its
// segments instead. Any IP packet of MinTrain bytes or more is a train.
const (
	MinTrain = 20_000
	MaxTrain = 65_000
)
