package servers

import (
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/assert"

	"tunneld/identity"
	"tunneld/internal/session/roster"
	"tunneld/rendezvous"
)

func eightServers() (servers []roster.Server) {
	for i := range byte(8) {
		servers = append(servers, roster.Server{ID: identity.ID{i}})
	}
	return servers
}

func numbers(servers []roster.Server) (order []int) {
	for _, server := range servers {
		order = append(order, int(server.ID[0]))
	}
	return order
}

func TestRankingIsPinned(t *testing.T) {
	assert.Equal(t, []int{0, 4, 7, 1, 3, 2, 5, 6}, numbers(Rank(identity.ID{0xaa}, eightServers())))
	assert.Equal(t, []int{3, 4, 5, 6, 0, 7, 1, 2}, numbers(Rank(identity.ID{0xbb}, eightServers())))
}

func TestRankingSharesMembersEvenly(t *testing.T) {
	const members = 4000
	for _, servers := range [][]roster.Server{eightServers(), eightServers()[1:]} {
		load := make(map[identity.ID]int)
		for i := range uint32(members) {
			var node identity.ID
			binary.BigEndian.PutUint32(node[:], i)
			for _, home := range Rank(node, servers)[:homeCount] {
				load[home.ID]++
			}
		}
		for _, server := range servers {
			assert.InEpsilon(t, homeCount*members/len(servers), load[server.ID], 0.1)
		}
	}
}

func TestAbsenceTakesTwoOfTheFirstThreeServers(t *testing.T) {
	member := identity.ID{0xaa}
	ranking := Rank(member, eightServers())
	unknownWith := func(answering ...int) bool {
		c := Census{shares: eightServers(), fresh: make(map[identity.ID]list)}
		for _, place := range answering {
			c.fresh[ranking[place].ID] = list{members: map[identity.ID]rendezvous.Presence{}}
		}
		_, unknown := c.Of(member)
		return unknown
	}
	assert.False(t, unknownWith(0, 1))
	assert.False(t, unknownWith(1, 2))
	assert.True(t, unknownWith())
	assert.True(t, unknownWith(0, 3, 4, 5, 6, 7))
	assert.True(t, unknownWith(2, 3, 4, 5, 6, 7))
}
