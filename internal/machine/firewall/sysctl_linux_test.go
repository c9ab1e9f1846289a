package firewall

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func fakeSysctls(t *testing.T, values sysctls) sysctlDir {
	t.Helper()
	dir := t.TempDir()
	for name, value := range values {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(value+"\n"), 0o600))
	}
	return sysctlDir(dir)
}

func TestOlderKernelsKeepRouterAdvertisements(t *testing.T) {
	const eth0, eth1 = "ipv6/conf/eth0/accept_ra", "ipv6/conf/eth1/accept_ra"
	dir := fakeSysctls(t, sysctls{forwardAll6: "0", eth0: "1", eth1: "0"})
	links, config := []string{"eth0", "eth1"}, Config{Forward6: true}
	changes := planSysctls(dir, nil, links, config)
	require.Equal(t, []change{{eth0, "1", "2"}, {forwardAll6, "0", "1"}, {witness6, "0", "0"}}, changes)

	require.NoError(t, dir.apply(changes))
	record := sysctls{eth0: "1", forwardAll6: "0"}
	assert.Equal(t, changes, planSysctls(dir, record, links, config), "the record tells our changes from the machine's own")
	require.NoError(t, dir.restore(record))
	assert.Equal(t, "1", dir.get(eth0))
	assert.Equal(t, "0", dir.get(forwardAll6))
}

func TestAMachineThatForwardsIsLeftAlone(t *testing.T) {
	const eth0 = "ipv4/conf/eth0/forwarding"
	dir := fakeSysctls(t, sysctls{forwardAll4: "1", forwardAll6: "1", eth0: "1"})
	record := sysctls{eth0: "0"} // from before someone else turned forwarding on
	assert.Empty(t, planSysctls(dir, record, []string{"eth0"}, Config{Forward4: true, Forward6: true}))
	require.NoError(t, dir.restore(record))
	assert.Equal(t, "1", dir.get(eth0))
}
