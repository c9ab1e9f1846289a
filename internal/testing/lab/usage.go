//go:build linux

package lab

import (
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Usage is what a running process has cost.
type Usage struct {
	CPU time.Duration // user and system, of all threads
	// Private is the bytes of memory that no file backs. Resident and its Peak add
	// the pages of the program, which the kernel shares and can drop.
	Private, Resident, Peak int
}

// Usage measures the process.
func (p *Process) Usage() Usage {
	t := p.command.host.lab.t
	t.Helper()
	const schedulerClock = 2 // as clock_getcpuclockid(3) names a process's clock
	var cpu unix.Timespec
	check(t, unix.ClockGettime(int32(^p.PID()<<3|schedulerClock), &cpu))

	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
	check(t, err)
	memory := func(field string) (kilobytes int) {
		_, rest, _ := strings.Cut(string(status), field)
		_, err := fmt.Sscan(rest, &kilobytes)
		check(t, err)
		return kilobytes << 10
	}
	return Usage{time.Duration(cpu.Nano()), memory("RssAnon:"), memory("VmRSS:"), memory("VmHWM:")}
}

// TotalCPU waits for the process to exit, and returns all the CPU time that it used.
func (p *Process) TotalCPU() time.Duration {
	p.command.host.lab.t.Helper()
	p.Wait()
	state := p.command.cmd.ProcessState
	return state.UserTime() + state.SystemTime()
}
