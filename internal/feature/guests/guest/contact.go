package guest

import (
	"encoding/hex"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"golang.zx2c4.com/wireguard/device"

	"tunneld/identity"
)

// A Contact is what a Gateway knows of a guest's whereabouts.
type Contact struct {
	Endpoint         netip.AddrPort
	Handshake        time.Time // zero if there has been none since Start
	RxBytes, TxBytes uint64
}

// Connected reports whether the guest has keys that still work.
func (c Contact) Connected() bool { return time.Since(c.Handshake) < device.RejectAfterTime }

// Contacts describes every guest.
func (g *Gateway) Contacts() map[identity.ID]Contact {
	state, _ := g.wg.IpcGet() // fails only if its writer does
	byKey := g.guests.Load().byKey
	contacts := make(map[identity.ID]Contact, len(byKey))
	for _, peer := range strings.Split(state, "\npublic_key=")[1:] {
		var key PublicKey
		text, fields, _ := strings.Cut(peer, "\n")
		_, _ = hex.Decode(key[:], []byte(text))
		if guest := byKey[key]; guest != nil {
			contacts[guest.ID] = readContact(fields)
		}
	}
	return contacts
}

// readContact reads what wireguard-go has written, and so expects no errors.
func readContact(fields string) (c Contact) {
	for _, line := range strings.Fields(fields) {
		name, value, _ := strings.Cut(line, "=")
		number, _ := strconv.ParseUint(value, 10, 63)
		switch {
		case name == "endpoint":
			c.Endpoint, _ = netip.ParseAddrPort(value)
		case name == "last_handshake_time_sec" && number > 0:
			c.Handshake = time.Unix(int64(number), 0)
		case name == "rx_bytes":
			c.RxBytes = number
		case name == "tx_bytes":
			c.TxBytes = number
		}
	}
	return c
}
