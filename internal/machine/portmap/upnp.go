package portmap

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/huin/goupnp/soap"
)

// The errors of WANIPConnection that have a meaning for us.
const (
	upnpInvalidArgs   = 402 // what some routers say for upnpOnlyPermanent
	upnpNotAuthorized = 606
	upnpPortTaken     = 718
	upnpOnlyPermanent = 725
	upnpTableFull     = 728
	upnpPortReserved  = 729

	upnpTries        = 5
	firstDynamicPort = 49152
)

// upnp speaks to an Internet Gateway Device of version 1 or 2.
type upnp struct {
	router
	service   service
	permanent bool   // the router grants no other kind of lease
	outside   uint16 // the port that we last asked for
}

// The arguments of actions, in the order that routers insist on.
type (
	upnpKey     struct{ NewRemoteHost, NewExternalPort, NewProtocol string }
	upnpMapping struct {
		NewRemoteHost, NewExternalPort, NewProtocol             string
		NewInternalPort, NewInternalClient                      string
		NewEnabled, NewPortMappingDescription, NewLeaseDuration string
	}
)

func (*upnp) String() string { return "UPnP" }

// probe chooses, of the router's connections, the first that has an address.
func (u *upnp) probe(ctx context.Context) error {
	services, err := u.findServices(ctx)
	if err != nil {
		return err
	}
	for _, u.service = range services {
		if addr, err := u.outsideAddr(ctx); err == nil && addr.IsGlobalUnicast() {
			break
		}
	}
	return nil
}

func (u *upnp) acquire(ctx context.Context, wish netip.AddrPort) (lease, error) {
	addr, err := u.outsideAddr(ctx)
	if err != nil {
		return lease{}, explainFault(err)
	}
	u.outside = wish.Port()
	for range upnpTries {
		err = u.add(ctx)
		switch code := faultCode(err); {
		case err == nil:
			return lease{outside: netip.AddrPortFrom(addr, u.outside), life: lifetime}, nil
		case (code == upnpOnlyPermanent || code == upnpInvalidArgs) && !u.permanent:
			u.permanent = true
		case code == upnpPortTaken || code == upnpPortReserved || code == upnpNotAuthorized:
			u.outside = firstDynamicPort + rand.N[uint16](1<<16-firstDynamicPort) //nolint:gosec // no secret
		default:
			return lease{}, explainFault(err)
		}
	}
	return lease{}, explainFault(err)
}

func (u *upnp) outsideAddr(ctx context.Context) (netip.Addr, error) {
	var reply struct{ NewExternalIPAddress string }
	err := u.call(ctx, "GetExternalIPAddress", nil, &reply)
	addr, _ := netip.ParseAddr(strings.TrimSpace(reply.NewExternalIPAddress)) // empty while the router is offline
	return addr, err
}

func (u *upnp) add(ctx context.Context) error {
	seconds := int(lifetime / time.Second)
	if u.permanent {
		seconds = 0
	}
	return u.call(ctx, "AddPortMapping", &upnpMapping{
		NewExternalPort: decimal(u.outside), NewProtocol: "UDP",
		NewInternalPort: decimal(u.port), NewInternalClient: u.Local.String(),
		NewEnabled: "1", NewPortMappingDescription: "tunneld", NewLeaseDuration: strconv.Itoa(seconds),
	}, nil)
}

// release looks first, because many routers let anyone delete any mapping.
func (u *upnp) release(ctx context.Context) error {
	if u.outside == 0 {
		return nil
	}
	key := &upnpKey{NewExternalPort: decimal(u.outside), NewProtocol: "UDP"}
	var entry upnpMapping
	if err := u.call(ctx, "GetSpecificPortMappingEntry", key, &entry); err != nil {
		return err
	}
	if entry.NewInternalClient != u.Local.String() || entry.NewInternalPort != decimal(u.port) {
		return nil
	}
	return u.call(ctx, "DeletePortMapping", key, nil)
}

func (u *upnp) call(ctx context.Context, action string, in, out any) error {
	client := soap.SOAPClient{EndpointURL: *u.service.control, HTTPClient: u.httpClient()}
	return client.PerformActionCtx(ctx, u.service.kind, action, in, out)
}

func decimal(port uint16) string { return strconv.Itoa(int(port)) }

func faultCode(err error) int {
	if fault, ok := errors.AsType[*soap.SOAPFaultError](err); ok {
		return fault.Detail.UPnPError.Errorcode
	}
	return 0
}

func explainFault(err error) error {
	if code := faultCode(err); code != 0 {
		return refusal(code, map[int]string{
			upnpNotAuthorized: notAllowed, upnpTableFull: full, upnpPortTaken: "every port tried is taken or forbidden",
		})
	}
	return fmt.Errorf("the router's answer is of no use: %.200s", err.Error())
}
