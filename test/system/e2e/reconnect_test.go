package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

func TestAnInstanceThatReconnectsHandlesNothingInTheQueueGroupThatTheOthersHaveLeft(t *testing.T) {
	r := bare(t)
	r.Sidecar(sidecar.Config{Partitions: 3})
	away, frozen := r.Proxy(), r.Proxy()
	r.Launch(r.Connect(away.URL), sidecar.Config{})
	r.Launch(r.Connect(frozen.URL), sidecar.Config{})
	r.AwaitPartitionCounts(1, 1, 1)

	away.Sever()
	frozen.Hold()
	r.AwaitPartitionCounts(3)
	awaitMoved(r, 1)
	frozen.Sever()
	frozen.Release()
	r.AwaitPartitionCounts(2, 1)
	awaitMoved(r, 2)

	a := newAsker(r)
	stopFlow := flowOfRequests(a, "delayer.api.settings", "")
	away.Release()
	r.AwaitPartitionCounts(1, 1, 1)
	awaitMoved(r, 3)
	stopFlow()

	a.mu.Lock()
	defer a.mu.Unlock()
	for name, replies := range a.replies {
		rig.Equal(t, "the replies to "+name, len(replies), 1)
	}
}

func TestTheConnectionForDeliveriesLeavesASilentServerThoughItIsNeverIdle(t *testing.T) {
	t.Parallel()
	c := newTrio(t)
	r := c[1]
	silent := c[0].Proxy()
	conn := r.Connect(silent.URL+","+r.URL, nats.Name("both"), nats.DontRandomize(), nats.IgnoreDiscoveredServers())
	r.Launch(conn, replicatedSidecar).AwaitLog("msg=dispatching")
	storeOnce(r, rig.Msg("delay.orders.first", "first", "Delayer-In:0s"))
	storedBodies(r, 1)

	// Each delivery stays in flight for seconds, and by then there are newer ones.
	inFlight := make(chan struct{}, 1)
	silent.Drop(func(subject string) bool {
		isDelivery := strings.HasPrefix(subject, "orders.")
		if isDelivery && len(inFlight) == 0 {
			inFlight <- struct{}{}
		}
		return isDelivery
	})
	r.PublishAll(1000, func(i int) *nats.Msg {
		return rig.Msg(fmt.Sprint("delay.orders.", i), "", fmt.Sprint("Delayer-In:", time.Duration(i)*200*time.Millisecond))
	})
	rig.Receive(t, "a delivery", inFlight)
	silent.Hold()
	defer silent.Release()

	rig.Must(0, conn.ForceReconnect())(t)
	r.Eventually("both connections are on the other server", func() bool { return connectionsNamed(r, "both") == 2 })
}
