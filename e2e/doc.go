// Package e2e tests the tunneld binary from outside, as its users run it, on the
// hosts of a [tunneld/internal/testing/lab].
package e2e
