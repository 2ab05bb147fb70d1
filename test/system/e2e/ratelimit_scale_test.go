package e2e

import (
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

func TestLongABacklogOfARateLimitCostsNothingWhileItWaits(t *testing.T) {
	const waiting = 100_000
	for name, keys := range map[string]int{"one key": 1, "many keys": waiting} {
		t.Run(name, func(t *testing.T) {
			r := bare(t)
			config := sidecar.Config{Partitions: 1, TrimAfter: 2 * time.Second}
			first := r.Sidecar(config)
			r.Stream(orders)
			apply(r, "name: limit, rate_limit: {rate: 1/h, key: headers.Key}")
			r.PublishAll(keys+waiting, func(i int) *nats.Msg {
				return rig.Msg("delay.orders.a", "", now, "Key:"+strconv.Itoa(i%keys))
			})
			last := r.Publish("orders.a", "", now, "Key:other", "Delayer-Id:other")
			isWaiting := func(status api.StatusReply) bool {
				return status.Pending == waiting && status.OverdueRateLimited == waiting
			}
			r.AwaitStatus("another key has passed the backlog", isWaiting)
			// A batch that is put back is processed again, so the counts have some room.
			if seen := r.Status().Processors[0].Seen; seen > uint64(keys+waiting)*3/2 {
				t.Errorf("the limit saw %d messages", seen)
			}
			r.Eventually("the log is truncated", func() bool { return r.State("DELAYER_LOG").FirstSeq > last })

			first.Stop()
			r.Sidecar(config)
			r.Publish("orders.a", "", now, "Key:another")
			r.AwaitStatus("a key has passed the backlog after a restart", isWaiting)
			rig.Equal(t, "deliveries", r.State(orders.Name).Msgs, uint64(keys+2))

			seenBefore := r.Status().Processors[0].Seen
			apply(r, "name: limit, rate_limit: {rate: 20000/s, key: headers.Key}")
			r.AwaitEmpty()
			if seen := r.Status().Processors[0].Seen; seen > 3*waiting {
				t.Errorf("the limit saw %d messages before the change, and %d after it", seenBefore, seen)
			}
		})
	}
}
