package daemon

import (
	"context"
	"os/user"
	"strconv"
	"strings"

	"tunneld/internal/api"
	"tunneld/internal/base/splice"
	"tunneld/internal/feature/files"
	"tunneld/internal/feature/status"
	"tunneld/internal/feature/stream"
	"tunneld/internal/node"
)

// firstPerson is the lowest user ID that Linux systems give to people.
const firstPerson = 1000

var errNoPort = api.Errorf(api.CodeInvalid, "a port is a number from 1 to 65535")

func (d *daemon) handleStreams(l *api.Listener) {
	api.Dial.Handle(l, streamed(d, func(ctx context.Context, n *node.Node, req api.DialRequest) (*stream.Conn, api.None, error) {
		if req.Port == 0 {
			return nil, api.None{}, errNoPort
		}
		conn, err := n.Forward.Dial(ctx, req.Peer, req.Port)
		return conn, api.None{}, err
	}))
	api.DialUDP.Handle(l, streamed(d, func(ctx context.Context, n *node.Node, req api.DialRequest) (splice.Conn, api.None, error) {
		if req.Port == 0 {
			return nil, api.None{}, errNoPort
		}
		conn, err := n.Forward.DialUDP(ctx, n.Dialer("udp"), api.CallerOf(ctx).UID, req.Peer, req.Port)
		return conn, api.None{}, err
	}))
	api.Send.Handle(l, streamed(d, func(ctx context.Context, n *node.Node, req api.SendRequest) (*stream.Conn, api.Partner, error) {
		return n.Files.Send(ctx, req)
	}))
	api.Receive.Handle(l, streamed(d, func(ctx context.Context, n *node.Node, req api.ReceiveRequest) (*stream.Conn, api.Partner, error) {
		return n.Files.Receive(ctx, accountOf(api.CallerOf(ctx)), req)
	}))
	api.CheckReceive.Handle(l, withNode(d, func(ctx context.Context, n *node.Node, req api.ReceiveRequest) (api.Place, error) {
		return n.Files.Place(accountOf(api.CallerOf(ctx)), req)
	}))
	api.FindPeer.Handle(l, withNode(d, func(_ context.Context, n *node.Node, req api.PingRequest) (api.Member, error) {
		m, err := status.FindPeer(n.Roster, req.Peer)
		if err != nil {
			return api.Member{}, err
		}
		return status.Member(n.Roster.Current(), m), nil
	}))
}

// streamed is withNode for a route that opens a stream.
func streamed[Req, Resp any, Conn splice.Conn](d *daemon, open func(context.Context, *node.Node, Req) (Conn, Resp, error),
) func(context.Context, Req) (splice.Conn, Resp, error) {
	return func(ctx context.Context, req Req) (conn splice.Conn, resp Resp, err error) {
		resp, err = withNode(d, func(ctx context.Context, n *node.Node, req Req) (resp Resp, err error) {
			conn, resp, err = open(ctx, n, req)
			return resp, err
		})(ctx, req)
		return conn, resp, err
	}
}

// accountOf keeps a service's account from taking files that were meant for a person.
func accountOf(c api.Caller) files.Account {
	account := files.Account{Name: strconv.Itoa(c.UID), Named: !c.Owner && c.UID < firstPerson}
	if u, err := user.LookupId(account.Name); err == nil {
		account.Name = u.Username
	} else if u, err := user.Current(); err == nil && c.UID < 0 {
		// Windows has no user numbers, admits only the daemon's user, and calls it DOMAIN\name.
		account.Name = u.Username[strings.LastIndex(u.Username, `\`)+1:]
	}
	return account
}
