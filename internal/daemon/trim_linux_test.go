package daemon

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOnlyUntouchedPagesOfTheProgramAreGivenBack(t *testing.T) {
	const smaps = `00400000-00500000 r-xp 00000000 fe:00 12   /opt/my tools/tunneld
Rss:                 900 kB
Anonymous:             0 kB
Swap:                  0 kB
00500000-00580000 r--p 00100000 fe:00 12   /opt/my tools/tunneld
Anonymous:             4 kB
Swap:                  0 kB
00580000-00600000 r--p 00180000 fe:00 12   /opt/my tools/tunneld
Anonymous:             0 kB
Swap:                  4 kB
00600000-00700000 rw-p 00200000 fe:00 12   /opt/my tools/tunneld
Anonymous:             0 kB
Swap:                  0 kB
7f000000-7f100000 r--s 00000000 fe:00 13   /var/lib/tunneld/state.db
Anonymous:             0 kB
Swap:                  0 kB
`
	assert.Equal(t, []mapping{{0x400000, 0x500000}}, cleanMappings(smaps, "/opt/my tools/tunneld"))
}
