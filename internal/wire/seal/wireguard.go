package seal

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/flynn/noise"
	"golang.org/x/crypto/blake2s"
	"golang.zx2c4.com/wireguard/device"
	"golang.zx2c4.com/wireguard/tai64n"
)

// A handshake message is its type, the sender's index, the receiver's if it is a
// response, Noise's message and two MACs.
const (
	initiationHeader, responseHeader = 8, 12
	macsSize                         = 2 * blake2s.Size128
)

var errNotAwaited = errors.New("the handshake message is not the one awaited")

// A PublicKey is one end's static key in WireGuard's handshake.
type PublicKey = device.NoisePublicKey

// WireGuard is one end of WireGuard's handshake, Noise_IKpsk2, with one peer. It
// neither sends cookies nor heeds them: its key is told to that peer alone, so the
// first MAC already keeps everyone else out.
//
// Addressed may be called at any time; the other methods from one goroutine.
type WireGuard struct {
	static  noise.DHKey
	checker device.CookieChecker

	peer   PublicKey
	secret Secret
	macs   device.CookieGenerator

	initiation *noise.HandshakeState // ours, until it is answered
	index      Index                 // in it
	latest     tai64n.Timestamp      // of the peer's initiations
}

// NewWireGuard draws a static key.
func NewWireGuard() *WireGuard {
	w := new(WireGuard)
	w.static, _ = handshakeSuite.GenerateKeypair(nil) // the system's randomness never fails
	w.checker.Init(w.PublicKey())
	return w
}

// PublicKey returns what the peer must be told.
func (w *WireGuard) PublicKey() PublicKey { return PublicKey(w.static.Public) }

// Addressed reports whether a datagram is an initiation or a response, made by one who knows our key.
func (w *WireGuard) Addressed(datagram []byte) bool {
	return (isInitiation(datagram) || isResponse(datagram)) && w.checker.CheckMAC1(datagram)
}

func isInitiation(d []byte) bool {
	return len(d) == device.MessageInitiationSize && le.Uint32(d) == device.MessageInitiationType
}

func isResponse(d []byte) bool {
	return len(d) == device.MessageResponseSize && le.Uint32(d) == device.MessageResponseType
}

// Meet names the peer, before any handshake.
func (w *WireGuard) Meet(peer PublicKey, secret Secret) {
	w.peer, w.secret = peer, secret
	w.macs.Init(peer)
}

func (w *WireGuard) handshake(initiator bool) (*noise.HandshakeState, error) {
	c := noise.Config{
		CipherSuite: handshakeSuite, Pattern: noise.HandshakeIK, Initiator: initiator, Prologue: []byte(device.WGIdentifier),
		PresharedKey: w.secret[:], PresharedKeyPlacement: 2, StaticKeypair: w.static,
	}
	if initiator {
		c.PeerStatic = w.peer[:]
	}
	return noise.NewHandshakeState(c)
}

func (w *WireGuard) withMACs(message []byte) []byte {
	message = append(message, make([]byte, macsSize)...)
	w.macs.AddMacs(message)
	return message
}

func indexAt(message []byte, at int) Index { return Index(le.Uint32(message[at:])) }

// Initiate returns an initiation, which replaces any that has no response yet.
func (w *WireGuard) Initiate() ([]byte, error) {
	state, err := w.handshake(true)
	if err != nil {
		return nil, err
	}
	index, now := newIndex(), tai64n.Now()
	message := le.AppendUint32([]byte{device.MessageInitiationType, 0, 0, 0}, uint32(index))
	if message, _, _, err = state.WriteMessage(message, now[:]); err != nil {
		return nil, fmt.Errorf("initiating a handshake: %w", err)
	}
	w.initiation, w.index = state, index
	return w.withMACs(message), nil
}

// Finish takes the response to the latest initiation.
func (w *WireGuard) Finish(response []byte) (*Keys, error) {
	if w.initiation == nil || !isResponse(response) || indexAt(response, 8) != w.index {
		return nil, errNotAwaited
	}
	_, send, receive, err := w.initiation.ReadMessage(nil, response[responseHeader:len(response)-macsSize])
	if err != nil {
		return nil, fmt.Errorf("reading a response: %w", err)
	}
	w.initiation = nil
	return newKeys(suite{}, w.index, indexAt(response, 4), send, receive), nil
}

// Respond takes an initiation that is later than any before it, and returns the keys
// and the response. Nothing may be sealed with those until they have been Used.
func (w *WireGuard) Respond(initiation []byte) (*Keys, []byte, error) {
	if !isInitiation(initiation) {
		return nil, nil, errNotAwaited
	}
	state, err := w.handshake(false)
	if err != nil {
		return nil, nil, err
	}
	stamp, _, _, err := state.ReadMessage(nil, initiation[initiationHeader:len(initiation)-macsSize])
	if err != nil {
		return nil, nil, fmt.Errorf("reading an initiation: %w", err)
	}
	if !bytes.Equal(state.PeerStatic(), w.peer[:]) || !tai64n.Timestamp(stamp).After(w.latest) {
		return nil, nil, errNotAwaited
	}
	local, remote := newIndex(), indexAt(initiation, 4)
	header := le.AppendUint32(le.AppendUint32([]byte{device.MessageResponseType, 0, 0, 0}, uint32(local)), uint32(remote))
	response, receive, send, err := state.WriteMessage(header, nil)
	if err != nil {
		return nil, nil, fmt.Errorf("responding to a handshake: %w", err)
	}
	w.latest = tai64n.Timestamp(stamp)
	return newKeys(suite{}, local, remote, send, receive), w.withMACs(response), nil
}
