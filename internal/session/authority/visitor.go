package authority

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"tunneld/identity"
	"tunneld/internal/machine/endpoint"
	"tunneld/internal/machine/underlay"
	"tunneld/internal/machine/websock"
	"tunneld/internal/session/invite"
	"tunneld/internal/session/roster"
	"tunneld/mux"
	"tunneld/punch"
	"tunneld/rendezvous"
)

const probeTimeout = 3 * time.Second

// A hostVisitor reaches a running host on behalf of another holder of its key. It
// has a key and a port of its own, and so takes nobody's place.
type hostVisitor struct {
	*punch.Socket
	mux     *mux.Mux
	network underlay.Network
	key     identity.Key
	host    identity.ID
	pass    []byte
}

func visitHost(network underlay.Network, proxy func(*http.Request) (*url.URL, error), host identity.Key, session identity.Session) (v *hostVisitor, err error) {
	v = &hostVisitor{network: network, key: identity.NewKey(), host: host.ID()}
	v.pass = invite.AdminPass(host, v.key.ID(), session)
	if v.mux, err = mux.New(mux.Config{Key: v.key, Session: session, Network: v}); err != nil {
		return nil, err
	}
	v.Socket, err = punch.Listen(punch.Config{
		Key: v.key, Session: session, Network: network, Pass: v.pass, NoSpray: true,
		Admit:      func(identity.ID, []byte) bool { return false },
		Deliver:    v.mux.Deliver,
		DialStream: websock.Dialer{Network: network, Proxy: proxy}.Dial,
	})
	if err != nil {
		return nil, errors.Join(err, v.mux.Close())
	}
	return v, nil
}

// call returns nil once the host has answered at one of these, each a host:port.
func (v *hostVisitor) call(ctx context.Context, hostPorts []string) error {
	for _, hostPort := range hostPorts {
		addrs, _ := endpoint.Resolve(ctx, v.network, hostPort) // then there is no answer
		v.Greet(v.host, addrs...)
	}
	_, err := v.Ping(ctx, v.host)
	return err
}

func (v *hostVisitor) close() error { return errors.Join(v.mux.Close(), v.Close()) }

// A HostState says whether a host still runs.
type HostState string

// The states.
const (
	HostOnline  HostState = "online"
	HostSilent  HostState = "silent"
	HostUnknown HostState = "unknown" // its rendezvous is too old to say
)

// ProbeHost finds out whether the host that has key is online, by the ways that r names.
func ProbeHost(ctx context.Context, network underlay.Network, proxy func(*http.Request) (*url.URL, error), key identity.Key, r *roster.Roster) (HostState, error) {
	v, err := visitHost(network, proxy, key, r.Session())
	if err != nil {
		return HostSilent, err
	}
	defer v.close()
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()

	var (
		asking          sync.WaitGroup
		online, unclear atomic.Bool
	)
	found := func() {
		online.Store(true)
		cancel()
	}
	for _, server := range r.Servers() {
		asking.Go(func() {
			client := rendezvous.Dial(rendezvous.ClientConfig{
				Key: v.key, Session: r.Session(), Server: server, Pass: v.pass,
				Carrier: v.AddServer(server.ID, server.Addrs, server.TCP),
				Roster:  func() *roster.Roster { return nil },
			})
			defer client.Close()
			err := client.Ready(ctx)
			tooOld := errors.Is(err, rendezvous.ErrUnknownInvite) // to know the host's pass
			if err == nil || tooOld && server.ID == EmbeddedID(key) {
				found()
			} else if tooOld {
				unclear.Store(true)
			}
		})
	}
	if len(r.HostAddrs()) > 0 && v.call(ctx, r.HostAddrs()) == nil {
		found()
	}
	asking.Wait()
	switch {
	case online.Load():
		return HostOnline, nil
	case unclear.Load():
		return HostUnknown, nil
	}
	return HostSilent, nil
}
