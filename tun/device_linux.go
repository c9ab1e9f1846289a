package tun

import (
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"tunneld/internal/machine/nonblock"
	"tunneld/internal/machine/underlay"
	"tunneld/internal/wire/seal"
)

const (
	clonePath   = "/dev/net/tun"
	tcpOffloads = unix.TUN_F_CSUM | unix.TUN_F_TSO4 | unix.TUN_F_TSO6

	// A killed daemon's interface outlives the signal by a moment, so one of
	// our own gets this long to go before its name counts as taken.
	lingerLimit = time.Second
	lingerPoll  = 20 * time.Millisecond
)

// Open creates the interface and brings it up. Its addresses can be used as
// soon as Open returns. If Open fails, it has changed nothing. It does without
// offloads if the kernel refuses them.
func Open(c Config) (*Interface, error) { return open(c, attach) }

func open(c Config, attach attacher) (*Interface, error) {
	if err := c.validate(); err != nil {
		return nil, err
	}
	if err := Check(c.Name); err != nil {
		return nil, err
	}
	fds, err := create(c.Name, !c.NoOffload, true, attach)
	if err != nil {
		fds, err = create(c.Name, !c.NoOffload, false, attach)
	}
	if err != nil && !c.NoOffload {
		c.NoOffload = true
		fds, err = create(c.Name, false, false, attach)
	}
	if err != nil {
		return nil, err
	}
	remove := remover(fds.first)
	device, err := newKernelDevice(fds, !c.NoOffload)
	if err != nil {
		remove()
		return nil, fmt.Errorf("set up interface %s: %w", c.Name, err)
	}
	i := newInterface(device, c, remove)
	if err := configure(c); err != nil {
		i.Close()
		return nil, fmt.Errorf("set up interface %s: %w", c.Name, err)
	}
	return i, nil
}

// Check returns the error that Open would give for want of permission, of the
// TUN driver or of a free name. It changes nothing.
func Check(name string) error {
	if err := validateName(name); err != nil {
		return err
	}
	if !mayAdminister() {
		return explain(unix.EPERM, name)
	}
	fd, err := openClone()
	if err != nil {
		return err
	}
	unix.Close(fd)
	return awaitFree(name)
}

func mayAdminister() bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err == nil && sets[0].Effective&(1<<unix.CAP_NET_ADMIN) != 0
}

func awaitFree(name string) error {
	for deadline := time.Now().Add(lingerLimit); ; time.Sleep(lingerPoll) {
		link, err := netlink.LinkByName(name)
		switch {
		case errors.As(err, new(netlink.LinkNotFoundError)):
			return nil
		case err != nil:
			return fmt.Errorf("look for interface %s: %w", name, err)
		case link.Attrs().Alias != underlay.Alias:
			return explain(unix.EBUSY, name)
		case time.Now().After(deadline):
			return fmt.Errorf("%w: another tunneld is using %s; stop it, or choose another name with --interface",
				errNameTaken, name)
		}
	}
}

func openClone() (int, error) {
	fd, err := unix.Open(clonePath, unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	switch {
	case err == nil:
		return fd, nil
	case errors.Is(err, fs.ErrPermission):
		return 0, fmt.Errorf("%w: cannot open %s (%w); run tunneld as root, or give its container --device %[2]s",
			ErrPermission, clonePath, err)
	default:
		return 0, fmt.Errorf("%w: cannot open %s (%w); run `modprobe tun`, or give the container --device %[2]s",
			ErrUnavailable, clonePath, err)
	}
}

// create makes the interface. It never attaches to an existing one, which Close could not remove.
func create(name string, offloads, queues bool, attach attacher) (d descriptors, err error) {
	request, err := unix.NewIfreq(name)
	if err != nil {
		return d, explain(err, name)
	}
	flags := uint16(unix.IFF_TUN | unix.IFF_NO_PI | unix.IFF_TUN_EXCL)
	if offloads {
		flags |= unix.IFF_VNET_HDR
	}
	if queues {
		flags |= unix.IFF_MULTI_QUEUE
	}
	request.SetUint16(flags)

	if d.first, err = openClone(); err != nil {
		return d, err
	}
	if err = attach(d.first, request); err == nil && queues {
		err = d.addQueues(request, min(max(nonblock.Cores()/2, 1), seal.Lanes)) // a core for each direction of each
	} else if err == nil {
		err = d.shareFirst()
	}
	if err != nil {
		remover(d.first)()
		closeAll(append(d.readers, d.first))
		return d, explain(err, name)
	}
	return d, nil
}

// An attacher gives a descriptor of the clone device its interface.
type attacher func(fd int, request *unix.Ifreq) error

func attach(fd int, request *unix.Ifreq) error {
	offloads := request.Uint16()&unix.IFF_VNET_HDR != 0
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil || !offloads {
		return err
	}
	return unix.IoctlSetInt(fd, unix.TUNSETOFFLOAD, tcpOffloads)
}

func explain(err error, name string) error {
	switch {
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("%w: run tunneld as root (with sudo), or give it CAP_NET_ADMIN", ErrPermission)
	case errors.Is(err, unix.EBUSY):
		return fmt.Errorf("%w: this machine already has a %s; choose another name with --interface", errNameTaken, name)
	default:
		return fmt.Errorf("create interface %s: %w", name, err)
	}
}
