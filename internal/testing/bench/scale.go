//go:build linux

package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"runtime"
	"slices"
	"strings"
	"time"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/session/roster"
	"tunneld/internal/testing/lab"
	"tunneld/internal/wire"
)

const (
	minMembers, maxMembers = 10, 60_000 // the crowd and the session each have a /16

	activePeers = 200
	// talkSpan is how long the daemon talks with its peers before it is measured.
	talkSpan = 15 * time.Second
	// settleSpan outlasts the last acknowledgements of whatever went before.
	settleSpan = 2 * time.Second
	// outage is how long a stopped server stays away.
	outage = 2 * time.Second
	// unlimited is the share of a core that stands for no throttle.
	unlimited = 0
)

// scale measures a tenth of the members and then all, to show how costs grow.
func scale(t lab.T, s settings) {
	for _, size := range []int{s.members / 10, s.members} {
		if s.match.MatchString(fmt.Sprintf("%d members", size)) {
			lab.Scope(t, func(t lab.T) { measureSize(t, size, s.rounds) })
		}
	}
	if size := min(3*s.members, maxMembers); s.match.MatchString(fmt.Sprintf("%d members", size)) {
		lab.Scope(t, func(t lab.T) { measureServer(t, size, 0, s.rounds) })
	}
}

// measureServer leaves spare members offline, after those that are online in s.keys.
func measureServer(t lab.T, size, spare, rounds int) *bigSession {
	s := newBigSession(t, 1, size+spare+rounds)
	fmt.Printf("%d members online\n", size)
	s.gather(s.keys[:size-1])
	s.measureArrival(s.keys[size-1])
	s.measureIdle()
	s.measureRemovals(s.keys[size+spare:])
	s.measureRestart("a crash", s.server.Kill, unlimited)
	s.measureRestart("a crash, on half a core", s.server.Kill, 0.5)
	s.measureRestart("a stop", func() { s.server.Stop() }, unlimited)
	return s
}

func measureSize(t lab.T, size, rounds int) {
	s := measureServer(t, size, activePeers, rounds)
	daemon := s.measureJoin()
	latest := s.crowd.members[0].roster.Load()
	must(t, s.crowd.close())
	s.measureDaemon(daemon, latest, s.keys[size:size+activePeers])
}

// severalAdmins times removals in a level 2 session, by each admin in turn.
func severalAdmins(t lab.T, set settings) {
	const admins = 5
	s := newBigSession(t, admins, set.members+set.rounds)
	fmt.Printf("%d members and %d admins online\n", set.members, admins)
	s.gather(s.keys[:set.members])
	time.Sleep(settleSpan)
	s.measureRemovals(s.keys[set.members:])
}

// gather brings the crowd online over one heartbeat, so that its Hellos are spread evenly.
func (s *bigSession) gather(keys []identity.Key) {
	figure("whole roster", megabytes(len(s.roster.Since(roster.Head{}))), "MB")
	start, gap := time.Now(), wire.HelloInterval/time.Duration(len(keys))
	for i, key := range keys {
		time.Sleep(time.Until(start.Add(time.Duration(i) * gap)))
		must(s.t, s.crowd.add(key, s.roster))
	}
	s.awaitCrowd()
}

func figure(label string, value float64, unit string) {
	fmt.Printf("  %-56s%10.2f %s\n", label, value, unit)
}

func megabytes(bytes int) float64 { return float64(bytes) / (1 << 20) }

// measureArrival counts what the crowd hears when one more member comes online.
func (s *bigSession) measureArrival(key identity.Key) {
	time.Sleep(settleSpan)
	others := s.crowd.members
	before := total(others)
	must(s.t, s.crowd.add(key, s.roster))
	s.awaitCrowd()
	time.Sleep(settleSpan)
	figure("one comes online: messages to the others", float64(total(others).messages-before.messages), "")
}

func (s *bigSession) measureIdle() {
	const span = 2 * wire.HelloInterval
	before := s.server.Usage()
	time.Sleep(span)
	after := s.server.Usage()
	figure("server: memory", megabytes(after.Resident), "MB")
	figure("server: memory, all of it", float64(after.Resident>>10)/float64(len(s.crowd.members)), "KB a member")
	figure("server: idle CPU", 100*(after.CPU-before.CPU).Seconds()/span.Seconds(), "% of a core")
}

// measureRemovals times each from typing the command to the last member's roster.
func (s *bigSession) measureRemovals(keys []identity.Key) {
	var times []time.Duration
	server, host := s.server.Usage(), s.host.Daemon.Usage()
	for i, key := range keys {
		m, _ := s.roster.Member(key.ID())
		runtime.GC() // or the collection of the whole crowd's memory may be timed too
		start := time.Now()
		s.admins[i%len(s.admins)].Tunneld("members", "remove", m.Name).Must()
		s.lab.Await("the removal to spread", func() bool {
			return s.crowd.allHold(func(r *roster.Roster) bool { return r.Removed(m.ID) })
		})
		times = append(times, time.Since(start))
		time.Sleep(settleSpan / 4)
	}
	slices.Sort(times)
	each := func(before, after lab.Usage) float64 {
		return 1000 * (after.CPU - before.CPU).Seconds() / float64(len(keys))
	}
	figure("a removal: reaches everyone", times[len(times)/2].Seconds(), "s")
	figure("a removal: the slowest", times[len(times)-1].Seconds(), "s")
	figure("a removal: server's CPU", each(server, s.server.Usage()), "ms")
	figure("a removal: host's CPU", each(host, s.host.Daemon.Usage()), "ms")
}

func (s *bigSession) measureRestart(cause string, end func(), cores float64) {
	time.Sleep(settleSpan)
	before := total(s.crowd.members)
	runtime.GC()
	end()
	time.Sleep(outage)
	start := time.Now()
	s.startServer()
	if cores != unlimited {
		defer throttle(s.server, cores)()
	}
	s.awaitCrowd()
	took, usage, members := time.Since(start), s.server.Usage(), float64(len(s.crowd.members))
	after, label := total(s.crowd.members), "after "+cause+": "
	figure(label+"all back", took.Seconds(), "s")
	figure(label+"key agreements", float64(after.bindings-before.bindings)/members, "a member")
	figure(label+"notes sent", float64(after.notes-before.notes)/members, "a member")
	figure(label+"TLS handshakes, QUIC", float64(after.handshakes-before.handshakes), "in all")
	figure(label+"TCP dials", float64(after.streams-before.streams), "in all")
	figure(label+"server's CPU", usage.CPU.Seconds(), "s")
	figure(label+"server's peak memory", megabytes(usage.Peak), "MB")
}

// measureJoin times a new machine from starting its daemon to the host's reply.
func (s *bigSession) measureJoin() *lab.Node {
	session := lab.Session{Host: s.host, Invite: s.host.Invite()}
	machine := s.lab.Host("joiner", lab.Public)
	time.Sleep(settleSpan)
	runtime.GC()
	start := time.Now()
	n := session.Join(machine)
	n.AwaitPing(s.host.Self.IPv4)
	figure("one more joins and gets a reply", time.Since(start).Seconds(), "s")
	s.lab.Await("the admission to spread", func() bool {
		return s.crowd.allHold(func(r *roster.Roster) bool { _, ok := r.Member(n.Self.ID); return ok })
	})

	start = time.Now()
	n.Status()
	figure("daemon: status --json", time.Since(start).Seconds(), "s")
	s.measureConsole()
	return n
}

// measureConsole times the slowest of the admin's pages that grow with the session, without a browser.
func (s *bigSession) measureConsole() {
	browser := s.host.Web()
	browser.Jar, _ = cookiejar.New(nil)
	link := lab.JSON[api.ConsoleLink](s.host.Host, "console").Link
	defer s.host.Tunneld("console", "stop").Must()
	home, _, _ := strings.Cut(link, "?")
	var slowest time.Duration
	for i, page := range []string{link, home + "machines", home + "machines?q=9&sort=-seen", home + "people", home + "paths", home + "this", home + "log"} {
		start := time.Now()
		resp, err := browser.Get(page) //nolint:noctx // The client has a timeout.
		if err != nil || resp.StatusCode != http.StatusOK {
			s.t.Fatalf("the console gave %v, %v", resp, err)
		}
		_, _ = io.Copy(io.Discard, resp.Body)
		if resp.Body.Close(); i > 0 { // the first is the way in
			slowest = max(slowest, time.Since(start))
		}
	}
	figure("console: the slowest of six pages", slowest.Seconds(), "s")
}

func (s *bigSession) measureDaemon(n *lab.Node, r *roster.Roster, keys []identity.Key) {
	peers := poll{n.ListenUDP(0), startPeers(s.t, s.lab.Host("peers", lab.Public), r, keys)}
	n.Daemon.Await("every peer to answer", peers.round)
	for range talkSpan / time.Second {
		peers.round()
	}
	n.Daemon.Await("every peer to answer still", peers.round)
	usage := n.Daemon.Usage()
	figure(fmt.Sprintf("daemon with %d active peers: memory", len(keys)), megabytes(usage.Resident), "MB")
	figure("daemon: peak memory since its start", megabytes(usage.Peak), "MB")
}
