// Package sim has only tests. They take whole nodes and servers through a
// seeded schedule of faults, on simulated time and network, and check that
// nothing forbidden is delivered and that all is well soon after healing.
package sim
