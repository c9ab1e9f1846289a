package authority

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"tunneld/internal/base/task"
	"tunneld/internal/peer/transport"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
	"tunneld/mux"
)

// A restored host calls the one that it replaced every formerHostGap, for
// formerHostLife, and waits formerHostWait for an answer.
const (
	formerHostGap  = 10 * time.Second
	formerHostLife = 30 * 24 * time.Hour
	formerHostWait = time.Second
)

// exchangeTimeout bounds the sending of two whole rosters.
const exchangeTimeout = 25 * time.Second

// On a restored stream, a host's successor sends its whole roster, and gets back
// what the host has made of the two.
var restoredHeader = mux.Header{Kind: mux.Duplex, Method: transport.RestoredMethod, Version: 1}

// TakeOver makes a host that was just restored from old known in its new place,
// and returns its addresses.
func (a *Authority) TakeOver(old *roster.Roster) ([]string, error) {
	if err := a.advertise(); err != nil {
		return nil, err
	}
	now := a.Roster.Current().HostAddrs()
	former := slices.DeleteFunc(slices.Clone(old.HostAddrs()), func(addr string) bool { return slices.Contains(now, addr) })
	if a.Site == nil { // the addresses are another's
		now, former = nil, nil
	}
	if err := a.Store.UpdatePrefs(func(p *store.Prefs) { p.FormerHost = former }); err != nil {
		return nil, err
	}
	a.Tasks.Go(a.callFormerHost)
	a.callMembers()
	return now, nil
}

// callMembers links to the members that were reached last, which brings them the roster.
func (a *Authority) callMembers() {
	for _, peer := range a.Transport.Book.Recent(transport.MaxGreeted) {
		a.Control.Open(peer.ID)
	}
}

// callFormerHost tells the host that this one replaced, should it come back.
// Without an outside server it has nobody else to hear it from.
func (a *Authority) callFormerHost(ctx context.Context) {
	prefs, _ := a.Store.Prefs() // the next start tries again
	if len(prefs.FormerHost) == 0 {
		return
	}
	restored := roster.RestoreTime(a.Roster.Current().RestoredAt(a.Roster.Self()))
	for time.Since(restored) < formerHostLife && a.tellFormerHost(ctx, prefs.FormerHost) != nil {
		if !task.Sleep(ctx, formerHostGap) {
			return
		}
	}
	_ = a.Store.UpdatePrefs(func(p *store.Prefs) { p.FormerHost = nil }) // or it is told twice
}

func (a *Authority) tellFormerHost(ctx context.Context, addrs []string) error {
	v, err := visitHost(a.Network, a.Proxy, a.Key, a.Roster.Current().Session())
	if err != nil {
		return err
	}
	defer v.close()
	calling, cancel := context.WithTimeout(ctx, formerHostWait)
	defer cancel()
	if err := v.call(calling, addrs); err != nil {
		return err
	}
	ctx, cancel = context.WithTimeout(ctx, exchangeTimeout)
	defer cancel()
	s, err := v.mux.Open(ctx, a.Roster.Self(), restoredHeader)
	if err != nil {
		return err
	}
	return a.swapRosters(ctx, s)
}

// Superseded tells the user of a host that was restored elsewhere what to do.
func Superseded(by *store.Supersession) error {
	check := ""
	if len(by.Removed) > 0 {
		check = fmt.Sprintf(" Check that `tunneld members` there no longer lists %s, which this machine had removed.", strings.Join(by.Removed, ", "))
	}
	return fmt.Errorf("the session was restored on another machine on %s, which has taken this one's place, so this one has stepped down.%s "+
		"Run `tunneld leave` here; or, to take the session back, `tunneld backup FILE` and `tunneld restore FILE`",
		by.Restored.Format("2 January 2006 at 15:04 MST"), check)
}
