package rendezvous

import (
	"bytes"
	"encoding/hex"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/wire/pb"
)

func TestFraming(t *testing.T) {
	var stream bytes.Buffer
	refusal := errWrongToken.reply()
	refusal.GetRefusal().Level = 0 // as the first release sends it
	require.NoError(t, writeMessage(&stream, refusal))
	assert.Equal(t, "040a020804", hex.EncodeToString(stream.Bytes()))

	var reply pb.RendezvousReply
	assert.Error(t, readMessage(bytes.NewReader(stream.Bytes()[:3]), &reply, 4), "cut off")
	assert.Error(t, readMessage(bytes.NewReader(stream.Bytes()), &reply, 3), "over the limit")
	stream.WriteString("rest")
	require.NoError(t, readMessage(&stream, &reply, 4))
	assert.Equal(t, errWrongToken, Refusal(reply.GetRefusal().GetCode()))
	assert.Equal(t, "rest", stream.String())
}

func FuzzReadRequest(f *testing.F) {
	var seed bytes.Buffer
	join := &pb.Registration{Private: encodeAddrs([]netip.AddrPort{lanAddr})}
	require.NoError(f, writeMessage(&seed, &pb.RendezvousRequest{Kind: &pb.RendezvousRequest_JoinSession{JoinSession: join}}))
	f.Add(seed.Bytes())
	f.Add(bytes.Repeat([]byte{0xff}, 11))
	f.Fuzz(func(t *testing.T, stream []byte) {
		var request pb.RendezvousRequest
		if readMessage(bytes.NewReader(stream), &request, maxRequest) == nil {
			assert.LessOrEqual(t, len(decodeAddrs(request.GetJoinSession().GetPrivate())), maxPrivateAddrs)
		}
	})
}
