package portmap

import (
	"bufio"
	"bytes"
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

const (
	ssdpPort = 1900
	// ssdpSearch asks for version 1, which a device of version 2 must answer too.
	ssdpSearch = "M-SEARCH * HTTP/1.1\r\nHOST: 239.255.255.250:1900\r\nMAN: \"ssdp:discover\"\r\nMX: 1\r\n" +
		"ST: urn:schemas-upnp-org:device:InternetGatewayDevice:1\r\n\r\n"

	// maxResponse bounds what is read from one HTTP connection, headers included.
	maxResponse = 128 << 10
	maxServices = 4
)

// ssdpGroup is the only address at which many routers hear a search.
var ssdpGroup = netip.AddrFrom4([4]byte{239, 255, 255, 250})

// A service is one of a router's connections to the internet.
type service struct {
	kind    string
	control *url.URL
}

// findServices returns at least one service, or an error.
func (r router) findServices(ctx context.Context) ([]service, error) {
	reply, err := r.ask(ctx, ssdpPort, []byte(ssdpSearch), func(b []byte) bool { return parseLocation(b) != nil }, ssdpGroup)
	if err != nil {
		return nil, err
	}
	location := parseLocation(reply)
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, location.String(), http.NoBody)
	if err != nil {
		return nil, err
	}
	client := r.httpClient()
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	return parseServices(response.Body, location)
}

// parseLocation returns where an answer to ssdpSearch has its description, or nil.
func parseLocation(b []byte) *url.URL {
	response, err := http.ReadResponse(bufio.NewReader(bytes.NewReader(b)), nil)
	if err != nil {
		return nil
	}
	defer response.Body.Close()
	location, _ := response.Location()
	return location
}

type device struct {
	Services []struct {
		Type    string `xml:"serviceType"`
		Control string `xml:"controlURL"`
	} `xml:"serviceList>service"`
	Devices []device `xml:"deviceList>device"`
}

func parseServices(description io.Reader, base *url.URL) (services []service, err error) {
	var root struct {
		Base   string `xml:"URLBase"`
		Device device `xml:"device"`
	}
	if err := xml.NewDecoder(description).Decode(&root); err != nil {
		return nil, err
	}
	if base, err = base.Parse(strings.TrimSpace(root.Base)); err != nil {
		return nil, err
	}
	for queue := []device{root.Device}; len(queue) > 0; queue = append(queue[1:], queue[0].Devices...) {
		for _, s := range queue[0].Services {
			connection := strings.Contains(s.Type, ":WANIPConnection:") || strings.Contains(s.Type, ":WANPPPConnection:")
			if control, err := base.Parse(strings.TrimSpace(s.Control)); err == nil && connection && len(services) < maxServices {
				services = append(services, service{strings.TrimSpace(s.Type), control})
			}
		}
	}
	if len(services) == 0 {
		return nil, errors.New("the router describes no connection to the internet")
	}
	return services, nil
}

// httpClient can reach nothing but the router, whatever a URL or a redirect
// says. It keeps no connection open.
func (r router) httpClient() http.Client {
	return http.Client{Transport: &http.Transport{DialContext: r.dial, DisableKeepAlives: true, DisableCompression: true}}
}

func (r router) dial(ctx context.Context, _, address string) (net.Conn, error) {
	if to, err := netip.ParseAddrPort(address); err != nil || to.Addr() != r.Gateway {
		return nil, fmt.Errorf("%.60q is not the gateway", address)
	}
	conn, err := r.network.DialTCP(ctx, address)
	if err != nil {
		return nil, err
	}
	return boundedConn{conn, io.LimitReader(conn, maxResponse)}, nil
}

type boundedConn struct {
	net.Conn
	bounded io.Reader
}

func (c boundedConn) Read(b []byte) (int, error) { return c.bounded.Read(b) }
