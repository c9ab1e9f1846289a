package underlay

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"tunneld/internal/base/task"
)

const (
	// settle lets the several notices of one change arrive before we look.
	settle = 10 * time.Millisecond
	// maxRest caps the pause after a survey, which otherwise lasts as long as
	// the survey did, so that a large and busy routing table cannot take a core.
	maxRest = time.Second
)

// Changes takes netlink's notices only as a cue to survey the machine again, so
// it does not matter what they say or how many are lost.
func (s *system) Changes(ctx context.Context) <-chan struct{} {
	changes := task.NewSignal()
	cues, err := Notices(ctx)
	if err != nil {
		go s.pollChanges(ctx, s.Addrs(), changes)
		return changes
	}
	go compareSurveys(ctx, survey(), cues, changes)
	go watchSleep(ctx, changes)
	return changes
}

// Notices signals, until ctx ends, whenever the kernel tells of a change to any
// link, address, route or rule. Signals that are not yet received count as one.
func Notices(ctx context.Context) (<-chan struct{}, error) {
	notices, err := subscribe()
	if err != nil {
		return nil, err
	}
	cues := task.NewSignal()
	go readNotices(ctx, notices, cues)
	return cues, nil
}

func subscribe() (*os.File, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, err
	}
	const groups = unix.RTMGRP_LINK | unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV6_IFADDR |
		unix.RTMGRP_IPV4_ROUTE | unix.RTMGRP_IPV6_ROUTE | unix.RTMGRP_IPV4_RULE | 1<<(unix.RTNLGRP_IPV6_RULE-1)
	if err := unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: groups}); err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), "netlink"), nil
}

func readNotices(ctx context.Context, notices *os.File, cues task.Signal) {
	context.AfterFunc(ctx, func() { _ = notices.Close() })
	var discard [1]byte
	for {
		_, err := notices.Read(discard[:])
		cues.Notify()
		if err != nil && !task.Sleep(ctx, settle) { // ENOBUFS, or the end
			return
		}
	}
}

func compareSurveys(ctx context.Context, known []string, cues <-chan struct{}, changes task.Signal) {
	for rest := time.Duration(0); task.Sleep(ctx, rest); {
		if !task.Wait(ctx, cues) || !task.Sleep(ctx, settle) {
			return
		}
		start := time.Now()
		if current := survey(); !slices.Equal(current, known) {
			known = current
			changes.Notify()
		}
		rest = min(time.Since(start), maxRest)
	}
}

// watchSleep waits on a timer that the kernel cancels when the wall clock jumps
// against the monotonic one, as it does on waking.
func watchSleep(ctx context.Context, changes task.Signal) {
	for ctx.Err() == nil {
		switch err := awaitClockJump(ctx); {
		case errors.Is(err, unix.ECANCELED):
			changes.Notify()
		case err != nil:
			task.Sleep(ctx, pollInterval)
		}
	}
}

func awaitClockJump(ctx context.Context) error {
	fd, err := unix.TimerfdCreate(unix.CLOCK_REALTIME, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return err
	}
	timer := os.NewFile(uintptr(fd), "timerfd")
	defer timer.Close()
	distant := unix.ItimerSpec{Value: unix.NsecToTimespec(time.Now().AddDate(1, 0, 0).UnixNano())}
	if err := unix.TimerfdSettime(fd, unix.TFD_TIMER_ABSTIME|unix.TFD_TIMER_CANCEL_ON_SET, &distant, nil); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = timer.Close() })()
	var expirations [8]byte
	_, err = timer.Read(expirations[:])
	return err
}
