//go:build linux

package lab

import (
	"bytes"
	"runtime"
	"strconv"
	"syscall"
	"time"

	"tunneld/tun"
)

// The core routes traffic between sites into a TUN device, and gets it back
// late. Unlike netem, that needs nothing of the kernel that tunneld does not.
// It costs a second hop, and holds throughput far below a bare lab's.
const (
	delayDevice = "delay"
	delayTable  = 100
	delayMTU    = 9000
	delayQueue  = 1 << 14 // packets
)

type delayed struct {
	packet []byte
	due    time.Time
}

func (l *Lab) startDelayLine(delay time.Duration) {
	l.t.Helper()
	var line *tun.Interface
	l.Core.Must(func() (err error) {
		line, err = tun.Open(tun.Config{Name: delayDevice, MTU: delayMTU, NoOffload: true})
		return err
	})
	l.t.Cleanup(func() { line.Close() })
	l.Core.IP("link set %s txqueuelen %d\nroute add 198.18.0.0/16 dev %[1]s table %[3]d", delayDevice, delayQueue, delayTable)
	if l.options.IPv6 {
		l.Core.IP("route add 2001:db8::/32 dev %s table %d", delayDevice, delayTable)
	}

	queue := make(chan delayed, delayQueue)
	go func() {
		defer close(queue)
		runFirst()
		buffers, sizes := [][]byte{make([]byte, delayMTU)}, []int{0}
		for {
			if _, err := line.Read(buffers, sizes, 0); err != nil {
				return
			}
			queue <- delayed{bytes.Clone(buffers[0][:sizes[0]]), time.Now().Add(delay)}
		}
	}()
	go func() {
		runFirst()
		for next := range queue {
			time.Sleep(time.Until(next.due))
			_, _ = line.Write([][]byte{next.packet}, 0) // networks lose packets
		}
	}()
}

// runFirst puts the goroutine's thread ahead of the lab's machines, if the system lets it. With
// no more CPU than one of them, the line would be a bottleneck with seconds of queue.
func runFirst() {
	runtime.LockOSThread() // the thread ends with the goroutine
	_ = syscall.Setpriority(syscall.PRIO_PROCESS, syscall.Gettid(), -20)
}

// delayFrom sends what a site sends through the delay line.
func (l *Lab) delayFrom(s site) {
	l.t.Helper()
	l.Core.IP("rule add iif %s lookup %d", s.port(), delayTable)
	if l.options.IPv6 {
		l.Core.Run("ip", "-6", "rule", "add", "iif", s.port(), "lookup", strconv.Itoa(delayTable))
	}
}
