package e2e

import (
	"strconv"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// With so many partitions, each holds only 2 MiB of bodies before it stops reading.
const (
	readingPartitions = 64
	overflowCount     = 12
	overflowSize      = 400_000
)

// overflow publishes more to each of the first partitions than it can hold without a checkpoint.
func overflow(r *rig.Rig, partitions int) {
	r.PublishAll(partitions*overflowCount, func(i int) *nats.Msg {
		subject := subjectIn(i%partitions, readingPartitions)
		return rig.Msg("delay."+subject, bodyOf(i, overflowSize), inHour, "Delayer-Id:"+strconv.Itoa(i))
	})
}

// requireOverflowIsWhole has the last message of each of the first partitions delivered.
func requireOverflowIsWhole(r *rig.Rig, partitions int) {
	for partition := range partitions {
		subject := subjectIn(partition, readingPartitions)
		last := (overflowCount-1)*partitions + partition
		inbox := r.Listen(subject)
		r.Publish(subject, "", now, "Delayer-Move:"+strconv.Itoa(last))
		inbox.Expect(bodyOf(last, overflowSize))
		r.AwaitState(subject, strconv.Itoa(last), "delivered")
	}
	rig.Equal(r.T, "pending", r.Status().Pending, partitions*(overflowCount-1))
}

func TestPartitionsThatCannotReadOnDoNotHoldUpTheOthers(t *testing.T) {
	const stuck = 4
	r := bare(t)
	r.Sidecar(sidecar.Config{Partitions: readingPartitions})
	r.Edit(rig.Pages, func(c *natsjs.StreamConfig) { c.MaxMsgSize = 1000 })
	overflow(r, stuck)

	other := subjectIn(stuck, readingPartitions)
	inbox := r.Listen(other)
	r.Publish(other, "on time", now)
	inbox.Expect("on time")
	r.Eventually("one consumer, and two for the slow partitions", func() bool { return r.State(rig.Log).Consumers == 3 })

	r.Edit(rig.Pages, func(c *natsjs.StreamConfig) { c.MaxMsgSize = -1 })
	requireOverflowIsWhole(r, stuck)
	r.Eventually("one consumer again", func() bool { return r.State(rig.Log).Consumers == 1 })
}

func TestASlowPartitionGoesOnIfItCanHaveNoConsumerOfItsOwn(t *testing.T) {
	r := bare(t)
	proxy := r.Proxy()
	r.Launch(r.Connect(proxy.URL), sidecar.Config{Partitions: readingPartitions}).AwaitLog("msg=dispatching")
	asked := make(chan struct{}, 1)
	proxy.Drop(func(subject string) bool {
		isCreation := strings.Contains(subject, "CONSUMER.CREATE."+rig.Log)
		if isCreation && len(asked) == 0 {
			asked <- struct{}{}
		}
		return isCreation
	})
	r.Edit(rig.Pages, func(c *natsjs.StreamConfig) { c.MaxMsgSize = 1000 })
	overflow(r, 1)
	rig.Receive(t, "a request for a consumer", asked)

	r.Edit(rig.Pages, func(c *natsjs.StreamConfig) { c.MaxMsgSize = -1 })
	requireOverflowIsWhole(r, 1)
}
