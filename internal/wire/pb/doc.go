// Package pb holds the protobuf messages of the roster, the rendezvous and the
// links. `make generate` rebuilds it from the .proto files beside it.
package pb
