package seal

import (
	"errors"
	"fmt"

	"github.com/flynn/noise"
	"golang.org/x/sys/cpu"
)

// A Secret is known to the two ends of a link alone. It makes their keys as
// hard for a quantum computer to find as those of the link.
type Secret [32]byte

// hasAES says whether AES-GCM is fast here, and safe from timing.
var hasAES = cpu.X86.HasAES && cpu.X86.HasPCLMULQDQ || cpu.ARM64.HasAES && cpu.ARM64.HasPMULL

var handshakeSuite = noise.NewCipherSuite(noise.DH25519, noise.CipherChaChaPoly, noise.HashBLAKE2s)

// An Attempt is a Noise_NNpsk0 handshake that waits for its answer. Both messages
// must travel on a reliable stream that cannot be replayed.
type Attempt struct {
	state *noise.HandshakeState
	ours  wishes
}

// wishes are the payload of each message: the sender's index, and a byte of flags.
// Later releases may add more.
type wishes struct {
	index Index
	aes   bool
}

const wishesSize, aesFlag = 5, 1

func newAttempt(secret Secret, initiator bool) (*Attempt, error) {
	state, err := noise.NewHandshakeState(noise.Config{
		CipherSuite: handshakeSuite, Pattern: noise.HandshakeNN, Initiator: initiator,
		Prologue: []byte("tunneld ip 2"), PresharedKey: secret[:],
	})
	return &Attempt{state, wishes{newIndex(), hasAES}}, err
}

// Begin returns the first message of a handshake.
func Begin(secret Secret) (*Attempt, []byte, error) {
	a, err := newAttempt(secret, true)
	if err != nil {
		return nil, nil, err
	}
	message, _, _, err := a.state.WriteMessage(nil, a.ours.marshal())
	return a, message, err
}

// Answer takes the first message, and returns the keys and the second.
func Answer(secret Secret, message []byte) (*Keys, []byte, error) {
	a, err := newAttempt(secret, false)
	if err != nil {
		return nil, nil, err
	}
	theirs, _, _, err := a.read(message)
	if err != nil {
		return nil, nil, err
	}
	answer, receive, send, err := a.state.WriteMessage(nil, a.ours.marshal())
	if err != nil {
		return nil, nil, fmt.Errorf("answering a handshake: %w", err)
	}
	return a.keys(theirs, send, receive), answer, nil
}

// Finish takes the second message.
func (a *Attempt) Finish(answer []byte) (*Keys, error) {
	theirs, send, receive, err := a.read(answer)
	if err != nil {
		return nil, err
	}
	return a.keys(theirs, send, receive), nil
}

func (a *Attempt) read(message []byte) (theirs wishes, first, second *noise.CipherState, err error) {
	payload, first, second, err := a.state.ReadMessage(nil, message)
	if err == nil && len(payload) < wishesSize {
		err = errors.New("it names no index")
	}
	if err != nil {
		return theirs, nil, nil, fmt.Errorf("reading a handshake: %w", err)
	}
	return wishes{Index(le.Uint32(payload)), payload[4]&aesFlag != 0}, first, second, nil
}

func (a *Attempt) keys(theirs wishes, send, receive *noise.CipherState) *Keys {
	return newKeys(suite{labelled: true, aes: a.ours.aes && theirs.aes}, a.ours.index, theirs.index, send, receive)
}

func (w wishes) marshal() []byte {
	var flags byte
	if w.aes {
		flags = aesFlag
	}
	return append(le.AppendUint32(nil, uint32(w.index)), flags)
}
