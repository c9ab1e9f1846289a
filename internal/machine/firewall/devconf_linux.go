package firewall

import (
	"path"
	"strconv"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// linkOptions are the kernel's IPV4_DEVCONF numbers. A container's /proc/sys is
// read-only, but with CAP_NET_ADMIN netlink sets these for a single link.
var linkOptions = map[string]int{"forwarding": 1, "src_valid_mark": 24}

// asLinkOption reports whether netlink can set the named sysctl.
func asLinkOption(name string) (link string, option int, ok bool) {
	link, option = path.Base(path.Dir(name)), linkOptions[path.Base(name)]
	return link, option, path.Dir(path.Dir(name)) == "ipv4/conf" && link != "all" && option != 0
}

func setLinkOption(name string, option int, value string) error {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	number, err := strconv.ParseUint(value, 10, 32)
	if err != nil {
		return err
	}
	header := nl.NewIfInfomsg(unix.AF_UNSPEC)
	header.Index = int32(link.Attrs().Index)
	spec := nl.NewRtAttr(unix.IFLA_AF_SPEC, nil)
	spec.AddRtAttr(unix.AF_INET, nil).AddRtAttr(unix.IFLA_INET_CONF, nil).AddRtAttr(option, native(uint32(number)))
	request := nl.NewNetlinkRequest(unix.RTM_SETLINK, unix.NLM_F_ACK)
	request.AddData(header)
	request.AddData(spec)
	_, err = request.Execute(unix.NETLINK_ROUTE, 0)
	return err
}
