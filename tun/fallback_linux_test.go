package tun_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"tunneld/internal/wire/offload"
	"tunneld/tun"
)

func TestRefusedOffloadsAreDoneWithout(t *testing.T) {
	for name, open := range map[string]func(tun.Config) (*tun.Interface, error){
		"header": tun.OpenWithoutVnetHeader, "offloads": tun.OpenWithoutOffloads,
	} {
		t.Run(name, func(t *testing.T) {
			h := machine(t)
			var device *tun.Interface
			h.Must(func() (err error) {
				device, err = open(config())
				return err
			})
			defer device.Close()
			assert.Equal(t, "hello", string(firstPacket(t, h, device, "10.201.7.9:9")[28:]))
			assert.Zero(t, device.Device.(offload.Device).Runs())
		})
	}
}
