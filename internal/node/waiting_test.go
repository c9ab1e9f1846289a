package node

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/pb"
	"tunneld/internal/simnet"
	"tunneld/mux"
)

func TestADeadServerDoesNotDelayAJoin(t *testing.T) {
	simulate(t, func(w *world) {
		_, working := w.serve(w.net.Host("working", simnet.Public), identity.NewKey())
		site := w.net.Host("dead", simnet.Public)
		dead, locator := w.serve(site, identity.NewKey())
		host := w.machine("host", simnet.Home).mustHost(api.HostOptions{Rendezvous: []string{locator, working}})
		inv := host.invite(1, time.Hour)
		time.Sleep(time.Second)
		dead.Close()
		site.BlockUDP(true)

		a := w.machine("a", simnet.Home).mustJoin(inv)
		began := time.Now()
		assert.True(w, a.sees(host).Online) // up answers with a status
		assert.Less(w, time.Since(began), 300*time.Millisecond)
	})
}

// A deafPeer is a Connection whose other end does not read.
type deafPeer struct {
	mux.Connection
	gone <-chan struct{}
}

func (d deafPeer) Send([]byte) error {
	<-d.gone
	return nil
}

func TestIntroducingWaitsForNobody(t *testing.T) {
	simulate(t, func(w *world) {
		host := w.machine("host", simnet.Public).mustHost(api.HostOptions{Direct: true})
		deaf := func(peer identity.ID) *conversation {
			tasks := newTasks(w.Context())
			w.Cleanup(tasks.stop)
			return &conversation{peer: peer, conn: deafPeer{gone: tasks.ctx.Done()}, tasks: tasks}
		}
		asker, sought := deaf(identity.ID{1}), deaf(identity.ID{2})
		in := introductions{core: host.core, socket: host.transport.socket, control: &control{
			conversations: map[identity.ID]*conversation{sought.peer: sought},
		}}
		for range 2 * maxPosted {
			in.introduce(asker, &pb.Seek{Peer: sought.peer[:]})
		}
		synctest.Wait()
		assert.EqualValues(w, maxPosted, sought.posted.Load())
	})
}
