//go:build linux

package lab

import (
	"fmt"
	"os"
	"runtime"
	"slices"
)

// T is the part of [testing.T] that a lab needs.
type T interface {
	Helper()
	Cleanup(func())
	Failed() bool
	Logf(format string, args ...any)
	Fatalf(format string, args ...any)
	Skipf(format string, args ...any)
}

func check(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// Program is Main for a program that is one Script.
func Program(f func(T)) {
	Main(func() int {
		if !Script(f) {
			return 1
		}
		return 0
	})
}

// Script gives code that is not a test a T, which logs to standard error. It
// runs f and then the cleanups, and reports whether all went well.
func Script(f func(T)) bool {
	s := new(script)
	s.run(func() { f(s) })
	for _, cleanup := range slices.Backward(s.cleanups) {
		s.run(cleanup)
	}
	return !s.failed
}

// Scope runs f with cleanups of its own, so that its labs are gone when it
// returns. If f fails, so does t.
func Scope(t T, f func(T)) {
	t.Helper()
	if !Script(f) {
		t.Fatalf("stopped by the failure above")
	}
}

type script struct {
	cleanups []func()
	failed   bool
}

// run gives f a goroutine for Fatalf to end.
func (*script) run(f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	<-done
}

func (*script) Helper()                            {}
func (s *script) Cleanup(f func())                 { s.cleanups = append(s.cleanups, f) }
func (s *script) Failed() bool                     { return s.failed }
func (*script) Logf(format string, args ...any)    { fmt.Fprintf(os.Stderr, format+"\n", args...) }
func (s *script) Skipf(format string, args ...any) { s.Fatalf(format, args...) }

func (s *script) Fatalf(format string, args ...any) {
	s.Logf(format, args...)
	s.failed = true
	runtime.Goexit()
}
