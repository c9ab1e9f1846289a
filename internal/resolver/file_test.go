package resolver

import (
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const dhcp = "domain old\nsearch lan\noptions rotate ndots:2\nnameserver 192.0.2.1"

var (
	home = entry{addr: netip.MustParseAddr("127.107.0.1")}
	work = entry{addr: netip.MustParseAddr("127.107.0.2"), exclusive: true}
)

func TestGoldenEdit(t *testing.T) {
	assert.Equal(t, "# tunneld: begin. `tunneld down` removes this block and restores the lines marked below."+`
# tunneld: daemon 127.107.0.1
nameserver 127.107.0.1
search tunnel.internal lan
options ndots:2
# tunneld: end
#tunneld# domain old
#tunneld# search lan
#tunneld# options rotate ndots:2
nameserver 192.0.2.1`, parseConf(dhcp).with(home).render("a"))
}

func TestImpliedSettingsAreKept(t *testing.T) {
	assert.Contains(t, parseConf("").with(home).render("a.corp"), "nameserver 127.0.0.1\nsearch tunnel.internal corp\n")
}

func TestAnExclusiveDaemonIsTheOnlyServer(t *testing.T) {
	text := parseConf(dhcp).with(home).with(work).render("a")
	assert.Equal(t, []netip.Addr{work.addr}, nameservers(text))
	c := parseConf(text)
	assert.Equal(t, []netip.Addr{home.addr}, c.after(work.addr))
	assert.Empty(t, c.after(home.addr))

	s := tempSystem(t)
	require.NoError(t, os.WriteFile(s.file.path, []byte(text), 0o600))
	assert.Equal(t, []netip.AddrPort{netip.MustParseAddrPort("192.0.2.1:53")}, s.Bypass())
}

func tempSystem(t *testing.T) *System {
	t.Helper()
	return New(filepath.Join(t.TempDir(), "resolv.conf"), t.TempDir(), "")
}

func enlist(t *testing.T, s *System) {
	t.Helper()
	require.NoError(t, s.file.edit(func(c conf) conf { return c.with(entry{addr: s.loopback}) }))
	require.True(t, s.listed())
}

func TestADanglingSymlinkIsLeftDangling(t *testing.T) {
	s, target := tempSystem(t), filepath.Join(t.TempDir(), "target")
	require.NoError(t, os.Symlink(target, s.file.path))
	enlist(t, s)
	require.NoError(t, s.Restore())
	assert.NoFileExists(t, target)
	_, err := os.Readlink(s.file.path)
	assert.NoError(t, err)
}

func TestRestoreAfterOthersHaveWritten(t *testing.T) {
	for name, c := range map[string]struct {
		meddle func(string) string
		want   string
	}{
		"added":     {func(text string) string { return text + "\n# mine\n" }, dhcp + "\n# mine\n"},
		"replaced":  {func(string) string { return "nameserver ::1\n" }, "nameserver ::1\n"},
		"cut short": {func(text string) string { return text[:strings.LastIndex(text, blockEnd)] }, dhcp},
	} {
		s := tempSystem(t)
		require.NoError(t, os.WriteFile(s.file.path, []byte(dhcp), 0o600))
		enlist(t, s)
		text, _, _ := s.file.read()
		require.NoError(t, os.WriteFile(s.file.path, []byte(c.meddle(text)), 0o600))
		require.NoError(t, s.Restore())
		text, _, _ = s.file.read()
		assert.Equal(t, c.want, text, name)
		assert.NoFileExists(t, s.file.backup)
	}
}

func FuzzEditIsReversible(f *testing.F) {
	f.Add(dhcp)
	f.Add("\xef\xbb\xbfsearch a\r\n#tunneld# x\r\n" + blockEnd)
	f.Fuzz(func(t *testing.T, text string) {
		if c := parseConf(text); !strings.Contains(c.original, blockStart) && !c.damaged {
			assert.Equal(t, c.original, parseConf(c.with(home).with(work).render("a")).original)
		}
	})
}
