// Package nonblock reads and writes descriptors that never block.
//
// An ordinary system call wakes the Go runtime's monitor thread if the program
// was idle, and that nearly doubles the context switches that a lone packet
// costs. So such packets move by raw calls, which the runtime does not see. Only
// the monitor preempts goroutines, so sustained work must make ordinary calls.
package nonblock
