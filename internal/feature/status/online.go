package status

import (
	"context"
	"slices"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/session/ledger"
)

// WhoIsOnline returns the members that a status shows online, and this one. It returns nil
// if neither a server nor the host is there to say.
func (o *Observer) WhoIsOnline(ctx context.Context) map[identity.ID]bool {
	report := o.Status(ctx)
	online := map[identity.ID]bool{o.Roster.Self(): true}
	for _, peer := range report.Peers {
		online[peer.ID] = peer.Online
	}
	byHost := o.Roster.Current().Serverless() && (ledger.Hosting(o.Roster) || online[o.Roster.Host()])
	if !byHost && !slices.ContainsFunc(report.Servers, func(s api.Server) bool { return s.Connected }) {
		return nil
	}
	return online
}
