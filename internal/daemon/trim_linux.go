package daemon

import (
	"fmt"
	"os"
	"runtime/debug"
	"strings"

	"golang.org/x/sys/unix"
)

// trim frees the garbage of starting, and unmaps the pages of the program that
// only starting ran. Those stay in the page cache until the kernel wants them, so
// this frees little at once: it leaves as resident what the daemon really uses.
func trim() {
	debug.FreeOSMemory()
	program, err := os.Executable()
	if err != nil {
		return
	}
	smaps, err := os.ReadFile("/proc/self/smaps")
	if err != nil {
		return
	}
	for _, m := range cleanMappings(string(smaps), program) {
		_, _, _ = unix.Syscall(unix.SYS_MADVISE, m.start, m.end-m.start, unix.MADV_DONTNEED)
	}
}

type mapping struct{ start, end uintptr }

// cleanMappings returns the read-only mappings of a file that hold nothing but
// the file's own bytes. Relocations or a breakpoint would be lost with their page,
// whether that is in memory or in swap.
func cleanMappings(smaps, file string) (clean []mapping) {
	var current mapping
	var wanted bool
	for line := range strings.Lines(smaps) {
		var mode string
		var m mapping
		var kilobytes int
		if _, err := fmt.Sscanf(line, "Anonymous: %d", &kilobytes); err == nil {
			wanted = wanted && kilobytes == 0
		} else if _, err := fmt.Sscanf(line, "Swap: %d", &kilobytes); err == nil { // the later of the two
			if wanted && kilobytes == 0 {
				clean = append(clean, current)
			}
		} else if _, err := fmt.Sscanf(line, "%x-%x %s", &m.start, &m.end, &mode); err == nil {
			current, wanted = m, !strings.Contains(mode, "w") && strings.HasSuffix(line, " "+file+"\n")
		}
	}
	return clean
}
