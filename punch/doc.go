// Package punch carries datagrams to peers that are named by their IDs, over
// the best path that it can find: the same LAN, a hole punched through NATs, or
// a relay, which is a server or a member. Layers above never see a path change.
//
// Every decision is made by machine, which has no I/O: events and the time go
// in, and effects and the next deadline come out. [Socket] owns the sockets,
// feeds the machine, and moves the data itself.
package punch
