package flows

import (
	"bytes"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"tunneld/internal/api"
	"tunneld/internal/session/ledger"
	"tunneld/internal/testing/rig"
	"tunneld/policy"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A fixture is a recorder that writes nothing before finish.
type fixture struct {
	*recorder
	t    *testing.T
	dir  string
	from netip.Addr
}

func newFixture(t *testing.T, dir string) fixture {
	host := rig.New(t).Host
	return fixture{newRecorder(Config{Roster: host.Roster, Dir: dir, Log: host.Log}, Outputs{Disk: true}), t, dir, ledger.Me(host.Roster).IPv4}
}

func (f fixture) flow(port int, allowed bool) (ended func(sent, received uint64)) {
	return f.begin(policy.Flow{
		From: netip.AddrPortFrom(f.from, 40000), To: netip.MustParseAddrPort("192.0.2.1:0"),
		Service: policy.TCP(uint16(port)), Verdict: policy.Verdict{Allowed: allowed},
	})
}

func (f fixture) finish() api.Flows {
	go f.run()
	f.stop()
	return list(f.t, f.dir, api.FlowsRequest{Limit: api.MaxFlows})
}

func list(t *testing.T, dir string, req api.FlowsRequest) api.Flows {
	found, err := List(t.Context(), dir, req)
	require.NoError(t, err)
	return found
}

func ports(found api.Flows) (all []string) {
	for _, f := range found.Flows {
		all = append(all, f.Port)
	}
	return all
}

func TestListing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, t.TempDir())
		ended := f.flow(22, true)
		f.flow(80, true)
		time.Sleep(time.Hour)
		f.flow(443, false)
		ended(3, 4)
		all := f.finish()
		require.Equal(t, []string{"tcp:22", "tcp:80", "tcp:443"}, ports(all))
		assert.Equal(t, api.Flow{
			ID: all.Flows[0].ID, Time: time.Now().Add(-time.Hour).UTC(), Ended: time.Now().UTC(), Sent: 3, Received: 4, Port: "tcp:22",
			From: "host", FromAddress: f.from, FromPort: 40000, To: "192.0.2.1", ToAddress: netip.MustParseAddr("192.0.2.1"), Verdict: api.FlowAllowed,
		}, all.Flows[0])

		for req, want := range map[api.FlowsRequest][]string{
			{Member: " HOST", Port: "80"}:            {"tcp:80"},
			{Member: "192.0.2.1", Port: "TCP:22"}:    {"tcp:22"},
			{Member: "::ffff:c000:201", Port: "80"}:  {"tcp:80"},
			{Port: "ip:47"}:                          nil,
			{Member: "other"}:                        nil,
			{User: "ann@example.com"}:                nil,
			{Verdict: api.FlowDenied}:                {"tcp:443"},
			{Since: time.Now().Add(-time.Minute)}:    {"tcp:22", "tcp:443"},
			{After: all.Cursor}:                      nil,
			{After: all.Flows[2].ID, Member: "host"}: {"tcp:22"},
		} {
			assert.Equal(t, want, ports(list(t, f.dir, req)), "%+v", req)
		}
		assert.True(t, list(t, f.dir, api.FlowsRequest{Limit: 2}).More)
		assert.False(t, list(t, f.dir, api.FlowsRequest{Limit: 3}).More)
	})
}

func TestBadRequestsAreRefused(t *testing.T) {
	for _, req := range []api.FlowsRequest{{Limit: api.MaxFlows + 1}, {Limit: -1}, {Port: "tcp:x"}, {Port: "ip:gre"}, {Port: "ip:256"}, {Port: "ip:6"}, {Verdict: "maybe"}} {
		_, err := List(t.Context(), t.TempDir(), req)
		assert.Equal(t, api.CodeInvalid, api.CodeOf(err), "%+v", req)
	}
}

func TestAFullQueueSkipsAndCounts(t *testing.T) {
	f := newFixture(t, t.TempDir())
	for range maxQueued + 7 {
		f.flow(22, true)
	}
	s := new(Service)
	s.recorder.Store(f.recorder)
	var status api.Status
	s.Report(t.Context(), &status)
	assert.Contains(t, fmt.Sprint(status.Notices), "skipped 7 ")
	found := f.finish()
	assert.Equal(t, []int{maxQueued, 7}, []int{len(found.Flows), int(found.Skipped)})
}

func TestDenialsArePaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, t.TempDir())
		for port := range maxDenials + 1 {
			f.flow(port+1, false)
			f.flow(port+1, false)
		}
		assert.Len(t, f.denied, 1)
		f.flow(22, true)
		time.Sleep(denialMemory)
		f.flow(maxDenials+1, false)
		found := f.finish()
		assert.Equal(t, []int{denialBurst + 2, maxDenials + 1 - denialBurst}, []int{len(found.Flows), int(found.Skipped)})
	})
}

func TestTheLogGoesOnAfterATornLineAndAClockSetBack(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, currentFile), []byte(`{"seq":9000000000000000,"id":9000000000000000,"port":"icmp"}`+"\n"+`{"seq":90`), 0o600))
	f := newFixture(t, dir)
	f.flow(22, true)
	assert.Equal(t, []string{"icmp", "tcp:22"}, ports(f.finish()))
}

func TestTheFilesAreBounded(t *testing.T) { synctest.Test(t, testTheFilesAreBounded) }

func testTheFilesAreBounded(t *testing.T) {
	dir := t.TempDir()
	d := openDisk(dir, slog.New(slog.DiscardHandler))
	for seq := 1; seq <= maxFiles+2; seq++ {
		require.Zero(t, d.write([][]byte{fmt.Appendf(nil, `{"seq":%d,"id":%[1]d}`, seq)}))
		require.NoError(t, os.Truncate(d.files.Filename, fileMegabytes<<20)) // sparse, and as good as full
		d.close()
		time.Sleep(time.Second)
		d = openDisk(dir, d.log)
	}
	d.close()
	files, err := os.ReadDir(dir)
	require.NoError(t, err)
	assert.Len(t, files, maxFiles)
	found := list(t, dir, api.FlowsRequest{}).Flows
	require.Len(t, found, maxFiles-1)
	assert.EqualValues(t, maxFiles+2, found[len(found)-1].ID)
}

func FuzzFiles(f *testing.F) {
	f.Add([]byte(`{"seq":2,"id":1,"port":"icmp"}`+"\n"+`{"seq":3,"skipped":4}`+"\n{"), uint16(readSize-9))
	f.Fuzz(func(t *testing.T, content []byte, padding uint16) {
		content = slices.Concat(content[:min(len(content), readSize)], newline, make([]byte, padding))
		path := filepath.Join(t.TempDir(), currentFile)
		require.NoError(t, os.WriteFile(path, content, 0o600))
		list(t, filepath.Dir(path), api.FlowsRequest{})
		file, err := os.Open(path)
		require.NoError(t, err)
		defer file.Close()
		var lines [][]byte
		for line, err := range linesBackward(file) {
			require.NoError(t, err)
			lines = append(lines, line)
		}
		slices.Reverse(lines)
		assert.Equal(t, content, bytes.Join(lines, newline))
	})
}
