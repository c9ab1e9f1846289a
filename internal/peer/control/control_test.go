package control

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"tunneld/internal/wire/pb"
)

func TestOnlyTheRosterMayMakeAControlMessageLarge(t *testing.T) {
	news, err := proto.Marshal(&pb.Control{Body: &pb.Control_Roster{Roster: &pb.RosterNews{Update: make([]byte, maxControl)}}})
	require.NoError(t, err)
	seek, err := proto.Marshal(&pb.Control{Body: &pb.Control_Seek{Seek: &pb.Seek{Addrs: make([]string, maxControl/2)}}})
	require.NoError(t, err)
	_, err = parse(news)
	assert.NoError(t, err)
	for _, b := range [][]byte{seek, slices.Concat(news, seek)} {
		_, err = parse(b)
		assert.Error(t, err)
	}
}
