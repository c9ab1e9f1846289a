package node

import (
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"tunneld/internal/machine/lans"
	"tunneld/internal/session/store"
)

// A cabledKernel reaches the office as well as it is told to.
type cabledKernel struct {
	obligingKernel
	reach *atomic.Int32
}

func (k cabledKernel) Reaches([]netip.Prefix) (map[netip.Prefix]lans.Reach, error) {
	return map[netip.Prefix]lans.Reach{officeRoute.Network: lans.Reach(k.reach.Load())}, nil
}

// cable restarts a router with the given reach, and returns a function that changes it.
func (m *machine) cable(reach lans.Reach) func(lans.Reach) {
	k := cabledKernel{reach: new(atomic.Int32)}
	k.reach.Store(int32(reach))
	m.down()
	m.cfg.Kernel = k
	m.resume()
	time.Sleep(time.Second)
	return func(reach lans.Reach) {
		k.reach.Store(int32(reach))
		m.Routing.Reapply()
	}
}

func TestSubnetFollowsItsLAN(t *testing.T) {
	eachMode(t, func(w *world, opts store.Hosting) {
		host, a, _ := w.twoHomes(opts)
		first, second := w.router(host, "first", officeRoute), w.router(host, "second", officeRoute)
		plugFirst, plugSecond := first.cable(lans.ByDefault), second.cable(lans.Attached)
		settlesOn := func(router *machine, why string) {
			w.within(3*time.Second, why, func() bool { return a.sendsBy(router, officeHost) })
			for range 10 {
				time.Sleep(time.Second)
				require.True(w, a.sendsBy(router, officeHost), why)
			}
		}
		settlesOn(second, "a route of its own beats the default one")
		plugSecond(lans.Detached)
		settlesOn(first, "the default route beats none")
		plugFirst(lans.Detached)
		settlesOn(first, "nothing is gained by moving")
		plugSecond(lans.Attached)
		settlesOn(second, "the standby has its LAN back")
		plugFirst(lans.Attached)
		settlesOn(second, "it stays among equals")
	})
}
