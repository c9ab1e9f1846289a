package tun

import "golang.org/x/sys/unix"

// OpenWithoutVnetHeader is Open on a kernel that does not know IFF_VNET_HDR.
func OpenWithoutVnetHeader(c Config) (*Interface, error) {
	return open(c, func(fd int, request *unix.Ifreq) error {
		if request.Uint16()&unix.IFF_VNET_HDR != 0 {
			return unix.EINVAL
		}
		return attach(fd, request)
	})
}

// OpenWithoutOffloads is Open on a kernel that makes the interface, and then
// refuses TUNSETOFFLOAD.
func OpenWithoutOffloads(c Config) (*Interface, error) {
	return open(c, func(fd int, request *unix.Ifreq) error {
		offload := request.Uint16()&unix.IFF_VNET_HDR != 0
		if err := attach(fd, request); err != nil || !offload {
			return err
		}
		return unix.IoctlSetInt(fd, unix.TUNSETOFFLOAD, 1<<30) // no such offload
	})
}

var ErrNameTaken = errNameTaken
