//go:build unix

package daemon

import (
	"flag"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/base/settings"
	"tunneld/internal/feature/routing"
	"tunneld/internal/machine/firewall"
	"tunneld/internal/machine/lans"
	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
	"tunneld/internal/testing/compat"
	"tunneld/internal/testing/simnet"
)

var keepState = flag.String("keep-state", "", "store a session under testdata, in a new folder of this `name`")

// hostName is where the members of a kept session look for its host.
const hostName = "vpn.example"

// TestFrozenState runs today's daemons on what each kept release stored.
func TestFrozenState(t *testing.T) {
	releases, err := filepath.Glob("testdata/*")
	require.NoError(t, err)
	require.NotEmpty(t, releases)
	t.Cleanup(func() { compat.State.Explain(t) })
	for _, release := range releases {
		t.Run(filepath.Base(release), func(t *testing.T) {
			facts, net := compat.Facts{}, simnet.New(1)
			boxes := map[string]*box{}
			for _, role := range []string{"host", "joiner", "removed"} {
				b := newRouter(t, net, role)
				b.stop()
				require.NoError(t, os.RemoveAll(b.config.StateDir))
				require.NoError(t, os.CopyFS(b.config.StateDir, os.DirFS(filepath.Join(release, role))))
				describeStore(b, facts, role)
				boxes[role] = b
			}
			host, joiner := boxes["host"], boxes["joiner"]
			net.SetName(hostName, host.host.Addr())
			host.start()
			joiner.start()
			describeSession(host, facts, "host")
			describeSession(joiner, facts, "joiner")
			compat.AddJSON(t, facts, "host", must(host, api.ListInvites, api.None{}))
			log := must(host, api.GetLog, api.None{})
			log.Events = slices.DeleteFunc(log.Events, func(e api.Event) bool { return e.Kind == string(roster.EventSoftware) }) // of this upgrade
			compat.AddJSON(t, facts, "host", log)

			// The keys still fit each other, and an invite that was handed out still admits.
			assert.True(t, must(joiner, api.Ping, api.PingRequest{Peer: "desk"}).Peer.Host)
			late := must(newBox(t, net, "late"), api.Up, api.UpRequest{Name: "late", Invite: string(readFile(t, release, "invite"))})
			assert.Equal(t, host.status().Session, late.Session)

			backup := readFile(t, release, "backup")
			parsed, err := store.ParseBackup(backup)
			require.NoError(t, err)
			describeTeam(facts, "backup", parsed.Roster)
			compat.AddJSON(t, facts, "backup.options", parsed.Options)
			compat.AddJSON(t, facts, "backup.history", parsed.History)
			describeRecent(t, facts, "backup", parsed.Recent)
			heir := newBox(t, simnet.New(1), "heir")
			assert.Equal(t, host.status().Self, must(heir, api.Restore, api.RestoreRequest{Data: backup}).Self)
			describeSession(heir, facts, "backup")

			compat.State.Hold(t, filepath.Join(release, "contents.txt"), facts)
		})
	}
}

// A willingKernel accepts every plan.
type willingKernel struct{}

func (willingKernel) Apply(identity.ID, routing.RoutePlan) error                  { return nil }
func (willingKernel) Caveats() []firewall.Caveat                                  { return nil }
func (willingKernel) OwnNetworks() ([]netip.Prefix, error)                        { return nil, nil }
func (willingKernel) Conflicts([]firewall.Port) ([]firewall.Conflict, error)      { return nil, nil }
func (willingKernel) Defend(lans.Claim) (lans.Overlap, error)                     { return lans.Overlap{}, nil }
func (willingKernel) Reaches([]netip.Prefix) (map[netip.Prefix]lans.Reach, error) { return nil, nil }

// newRouter returns a box that may offer and use routes.
func newRouter(t *testing.T, net *simnet.Net, name string) *box {
	b := newBox(t, net, name)
	b.stop()
	b.config.Machine.Kernel = func(string) routing.Kernel { return willingKernel{} }
	b.start()
	return b
}

func readFile(t *testing.T, path ...string) []byte {
	data, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return data
}

// describeSession states what a running daemon says of its session.
func describeSession(b *box, facts compat.Facts, role string) {
	compat.AddJSON(b.t, facts, role+".state", b.status().State)
	list := must(b, api.ListMembers, api.None{})
	for i := range list.Members { // without what a running daemon learns
		m := &list.Members[i]
		m.Version, m.System, m.Online, m.LastSeen = "", "", false, time.Time{}
	}
	compat.AddJSON(b.t, facts, role, list)
	compat.AddJSON(b.t, facts, role+".policy", must(b, api.GetPolicy, api.None{}))
	compat.AddJSON(b.t, facts, role+".settings", must(b, api.GetSettings, api.None{}))
	for _, port := range []string{"tcp:22", "tcp:5432"} {
		verdict := must(b, api.ExplainPolicy, api.ExplainRequest{From: "desk", To: "db", Port: port})
		facts.Add("%s lets desk reach db at %s = %t", role, port, verdict.Allowed)
	}
	for _, route := range must(b, api.GetRoutes, api.None{}).Routes {
		facts.Add("%s routes %s by %s: offered %t, approved %t", role, route.Route, route.Via.Name, route.Offered, route.Approved)
	}
}

// describeStore states what the API does not show, or what a running daemon would change.
func describeStore(b *box, facts compat.Facts, role string) {
	t := b.t
	s, err := store.OpenExisting(b.config.StateDir)
	require.NoError(t, err)
	defer s.Close()
	key, r, member, err := s.Membership()
	require.NoError(t, err)
	require.True(t, member)
	facts.Add("%s is %s in %s, with %s and %s, at %s", role, key.ID(), r.Session(), r.Range4(), r.Range6(), r.HostAddrs())
	for _, server := range r.Servers() {
		facts.Add("%s uses server %s at %s and %s, with grant %x", role, server.ID, server.Addrs, server.TCP, server.Grant)
	}
	describeTeam(facts, role, r)
	prefs, err := s.Prefs()
	require.NoError(t, err)
	compat.AddJSON(t, facts, role+".prefs", prefs)
	direct, err := s.Direct()
	require.NoError(t, err)
	compat.AddJSON(t, facts, role+".direct", direct)
	recent, err := s.Recent()
	require.NoError(t, err)
	describeRecent(t, facts, role, recent)
	if role == "removed" {
		next, err := s.JoinKey(r.Session())
		require.NoError(t, err)
		facts.Add("%s joins again as %s", role, next.ID())
	}
}

// describeTeam states what level 2 adds.
func describeTeam(facts compat.Facts, role string, r *roster.Roster) {
	if r.Level() == roster.Level1 {
		return
	}
	recovery, _ := r.RecoveryKey()
	facts.Add("%s is at level %d, with recovery key %s and a silence of %s", role, r.Level(), recovery, r.Silence().After)
	for _, admin := range r.Admins() {
		facts.Add("%s has admin %s in role %d, granted by %s", role, admin.ID, admin.Role, admin.By)
	}
	for m := range r.Members() {
		facts.Add("%s has %s at level %d on %s", role, m.Name, m.Software.Level, m.Software.System)
	}
}

func describeRecent(t *testing.T, facts compat.Facts, role string, peers []store.Recent) {
	for _, peer := range peers { // whose order depends on the clock
		compat.AddJSON(t, facts, role+".recent."+peer.ID.Short(), peer)
	}
}

// TestKeepState makes a folder for TestFrozenState, of a session that uses all that is stored.
func TestKeepState(t *testing.T) {
	if *keepState == "" {
		t.Skip("needs -keep-state")
	}
	release := filepath.Join("testdata", *keepState)
	require.NoError(t, os.Mkdir(release, 0o755), "what was kept is never replaced")

	net := simnet.New(1)
	host, joiner, removed := newRouter(t, net, "host"), newRouter(t, net, "joiner"), newBox(t, net, "removed")
	net.SetName(hostName, host.host.Addr())
	century := api.InviteRequest{Uses: 5, TTL: 100 * 365 * 24 * time.Hour}
	open := must(host, api.Up, api.UpRequest{Name: "desk", FirstInvite: century, Host: &api.HostOptions{
		Advertise: []string{hostName}, Range: netip.MustParsePrefix("10.201.0.0/24"), RelayLimit: 1 << 20, ListenTCP: ":8443",
	}}).Text
	must(host, api.SetRecoveryKey, api.RecoveryKeyRequest{Key: identity.NewKey().ID()})
	must(host, api.SetSilence, api.SilenceRequest{After: 30 * 24 * time.Hour})
	pinned := must(host, api.CreateInvite, century).Text
	century.Uses, century.Name, century.Tags = 1, "nas", []string{"prod"}
	must(joiner, api.Up, api.UpRequest{Invite: must(host, api.CreateInvite, century).Text})
	self := must(removed, api.Up, api.UpRequest{Name: "old", Invite: open}).Self
	century.Name, century.Ephemeral = "", true
	must(host, api.RevokeInvite, api.RevokeRequest{Invite: must(host, api.CreateInvite, century).ID})
	must(host, api.RenameMember, api.MemberRequest{Member: "nas", Name: "db"})
	must(host, api.TagMember, api.MemberRequest{Member: "db", Tags: []string{"prod", "storage"}})
	must(host, api.AddAdmin, api.AddAdminRequest{Member: "old", Role: api.AdminAdmit})
	must(host, api.AddAdmin, api.AddAdminRequest{Member: "db"})
	joiner.await(func() bool { return len(must(joiner, api.ListAdmins, api.None{}).Admins) == 3 })
	must(joiner, api.RemoveMember, api.MemberRequest{Member: "old"})
	removed.await(func() bool { return removed.status().State == api.StateRemoved })

	routes := []api.Destination{{Exit: true}, {Network: netip.MustParsePrefix("192.168.5.0/24")}, {Network: netip.MustParsePrefix("fd05::/64")}}
	must(joiner, api.OfferRoute, api.RouteRequest{Routes: routes})
	host.await(func() bool { return len(must(host, api.GetRoutes, api.None{}).Routes) == len(routes) })
	must(host, api.ApproveRoute, api.RouteRequest{Member: "db", Routes: routes[:2]})
	require.Empty(t, must(host, api.SetPolicy, api.PolicyRequest{Source: keptPolicy}).Errors)
	must(host, api.SetExitNode, api.ExitNodeRequest{Member: "db"})
	joiner.await(func() bool { return must(joiner, api.GetPolicy, api.None{}).Set })
	must(joiner, api.Connect, api.ConnectRequest{Peer: "desk", Address: hostName + ":6107"})
	must(joiner, api.ChangeSettings, settings.Values{
		"dns": []byte("false"), "log-level": []byte(`"DEBUG"`), "operator": []byte(`"1000"`), "portmap": []byte("false"), "spray": []byte("false"),
	})

	host.restart() // which saves the recent peers
	require.NoError(t, os.WriteFile(filepath.Join(release, "backup"), must(host, api.GetBackup, api.None{}).Data, 0o644))
	require.NoError(t, os.WriteFile(filepath.Join(release, "invite"), []byte(pinned+"\n"), 0o644))
	session := host.status().Session
	host.stop()
	joiner.stop()
	removed.stop()

	// The removed machine is also in userspace mode, and halfway through joining again.
	s, err := store.Open(removed.config.StateDir)
	require.NoError(t, err)
	_, err = s.JoinKey(session)
	require.NoError(t, err)
	require.NoError(t, s.UpdatePrefs(func(p *store.Prefs) {
		p.Removed = self.ID
		p.Exposed, p.Socks = map[uint16]uint16{80: 8080}, netip.MustParseAddrPort("127.0.0.1:1080")
	}))
	require.NoError(t, s.Close())
	for role, b := range map[string]*box{"host": host, "joiner": joiner, "removed": removed} {
		require.NoError(t, os.CopyFS(filepath.Join(release, role), os.DirFS(b.config.StateDir)))
	}
}

const keptPolicy = `[groups]
admins = ["desk"]

[[allow]]
from = ["group:admins"]
to = ["tag:prod", "192.168.5.0/24"]
ports = ["tcp:5432", "udp:6000-6100", "icmp"]

[[allow]]
from = ["desk"]
to = ["internet"]
ports = ["*"]

[[test]]
from = "desk"
to = "db"
port = "tcp:22"
expect = "deny"
`
