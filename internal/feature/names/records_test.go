package names

import (
	"context"
	"fmt"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/machine/dns"
	"tunneld/internal/session/roster"
	"tunneld/internal/testing/rig"
)

func TestATagGivesSomeOfItsOnlineMembers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		session := rig.New(t)
		var web []roster.Member
		session.Must(func(r *roster.Roster, key identity.Key) (_ *roster.Roster, err error) {
			for i := range maxTagged + 4 {
				next, m := session.Admit(r, fmt.Sprint("web", i))
				r, err = next.SetTags(key, m.ID, []string{"web"}, time.Now())
				require.NoError(t, err)
				web = append(web, m)
			}
			r, err = r.Raise(key, time.Now())
			require.NoError(t, err)
			return r.SetRecord(key, "www", []string{"tag:web"}, time.Now())
		})
		var online map[identity.ID]bool
		s := Start(Config{Roster: session.Host.Roster, Tasks: session.Host.Tasks, Online: func(context.Context) map[identity.ID]bool { return online }})
		addrs, err := s.Resolve(t.Context(), "www")
		require.NoError(t, err)
		assert.Len(t, addrs, 2*maxTagged, "while nobody can tell, all count")

		online = map[identity.ID]bool{web[3].ID: true, session.Host.ID: true}
		time.Sleep(presenceRest)
		addrs, _ = s.Resolve(t.Context(), "WWW.tunnel.internal.")
		assert.Equal(t, []netip.Addr{web[3].IPv4, web[3].IPv6}, addrs)

		online = map[identity.ID]bool{}
		time.Sleep(presenceRest)
		_, err = s.Resolve(t.Context(), "www")
		assert.ErrorIs(t, err, dns.ErrUnknownName)
	})
}

func TestDomainsThatTakeOverTooMuch(t *testing.T) {
	r := rig.New(t).Host.Roster.Current()
	for domain, may := range map[string]struct{ forward, own bool }{
		"corp.example": {true, true}, "corp.local": {true, true}, "vpn.home.arpa": {true, true},
		"lan": {forward: true}, "home.arpa": {forward: true}, "10.in-addr.arpa": {forward: true},
		"com": {}, "co.uk": {}, "arpa": {}, "in-addr.arpa": {}, "ip6.arpa": {}, "local": {}, "x.localhost": {}, "3.201.10.in-addr.arpa": {},
	} {
		assert.Equal(t, may.forward, checkForward(r, domain) == nil, domain)
		assert.Equal(t, may.own, checkOwnDomain(r, domain) == nil, domain)
	}
}

func TestANetworkStandsForItsReverseZones(t *testing.T) {
	for text, want := range map[string]string{
		"192.168.50.7/23": "[50.168.192.in-addr.arpa 51.168.192.in-addr.arpa] <nil>",
		"FD50::/16":       "[0.5.d.f.ip6.arpa] <nil>",
		"*.Corp.Example.": "[corp.example] <nil>",
		"10.0.0.0/25":     "takes 128 reverse zones",
		"0.0.0.0/0":       "every name",
		"10.0.0.1":        "for an address",
	} {
		assert.Contains(t, fmt.Sprintln(readDomains(text)), want)
	}
}

func FuzzReadDomains(f *testing.F) {
	f.Add("172.16.0.0/12")
	f.Add(".Corp.example.")
	f.Fuzz(func(t *testing.T, text string) {
		if domains, err := readDomains(text); err == nil {
			require.NotEmpty(t, domains)
			assert.NoError(t, roster.CheckDomain(domains[0]))
		}
	})
}
