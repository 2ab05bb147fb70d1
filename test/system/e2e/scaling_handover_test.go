package e2e

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/wire/names"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// subjectIn returns a target subject that hashes to the given partition.
func subjectIn(partition, partitions int) string {
	for i := 0; ; i++ {
		subject := "s" + strconv.Itoa(i)
		if (names.Deployment{Prefix: "delay"}).Partition(subject, partitions) == partition {
			return subject
		}
	}
}

func TestTheNewOwnerOfAPartitionHandlesAllOfItsBacklog(t *testing.T) {
	r := bare(t)
	r.Sidecar(sidecar.Config{Partitions: 2, TrimAfter: time.Millisecond})
	subject := subjectIn(1, 2)
	bodies := make([]string, 3000)
	// Nobody listens yet, so every message stays overdue. Half are on pages, and half are only in
	// the log.
	for half := range 2 {
		r.AwaitTruncated()
		r.PublishAll(len(bodies)/2, func(i int) *nats.Msg {
			i += half * len(bodies) / 2
			bodies[i] = strconv.Itoa(i)
			return rig.Msg("delay."+subject, bodies[i], now)
		})
	}
	r.Sidecar(sidecar.Config{})
	status := r.Status()
	rig.Equal(t, "the owner", status.Partitions[1].Owner, status.Instances[1].ID)
	rig.Equal(t, "claims of the partition that stayed", status.Partitions[0].Epoch, 1)
	r.Listen(subject).Expect(bodies...)
}

func TestAPartitionFlowsUntilItsNextOwnerIsWarm(t *testing.T) {
	r := bare(t)
	first := r.Sidecar(sidecar.Config{Partitions: 2, TrimAfter: time.Millisecond})
	// The next owner takes an instance index, but cannot read the log.
	proxy := r.Proxy()
	proxy.Drop(func(subject string) bool { return strings.Contains(subject, "CONSUMER.CREATE."+rig.Log) })
	next := r.Launch(r.Connect(proxy.URL), sidecar.Config{})
	next.AwaitLog("msg=holding")
	subject := subjectIn(1, 2)
	inbox := r.Listen(subject)
	for i := range 20 {
		r.Publish(subject, strconv.Itoa(i), now, "Delayer-Id:x")
		inbox.Expect(strconv.Itoa(i))
		r.AwaitState(subject, "x", client.StateDelivered)
	}
	rig.Contains(t, r.CLI(0, "assign", "show"), "Partition 1 is moving", "is warming up")
	rig.Equal(t, "claims", r.Status().Partitions[1].Epoch, 1)

	// The checkpoint that the next owner is loading must stay, while the other partition's
	// checkpoints are written and pruned.
	oldest := func(partition string) uint64 {
		return rig.Must(r.Open(rig.Index).GetMsg(r.Ctx(), 1, natsjs.WithGetMsgSubject("_DELAYER."+partition+".manifest")))(t).Sequence
	}
	kept := oldest("1")
	for range 3 {
		before := r.Last(rig.Index, "_DELAYER.0.manifest").Sequence
		r.Publish(subject, "", inHour)
		r.Publish(subjectIn(0, 2), "", inHour)
		r.Eventually("a checkpoint is pruned", func() bool { return oldest("0") > before })
	}
	rig.Equal(t, "the oldest checkpoint", oldest("1"), kept)

	// From here on, the next owner loads a checkpoint that covers the whole log. It must still not
	// count as warm.
	r.CLI(0, "assign", "scale", "1")
	r.Eventually("a checkpoint covers the whole log", func() bool { return oldest("1") > kept })
	overtaken := rig.Spawn(t, rig.Command(t, []string{"NATS_URL=" + r.URL}, "assign", "scale", "2"))
	r.Eventually("the change is stored", func() bool { return rig.Must(r.Fleet("").Read(r.Ctx()))(t).Count == 2 })
	r.CLI(0, "assign", "scale", "1")
	overtaken.AwaitLog("replaced it before its moves were done")
	rig.Contains(t, r.CLI(1, "assign", "scale", "2", "--wait", "1s"), "is stored as version", "partitions 1 have not moved yet")

	// An instance that is told to stop also keeps delivering for a while.
	r.Publish(subject, "while stopping", "Delayer-In:300ms")
	first.Stop()
	inbox.Expect("while stopping")
	proxy.Drop(nil)
	next.AwaitLog("msg=dispatching")
}

func TestThePartitionsOfAVacantOrDeadIndexAreAdoptedAndGivenBack(t *testing.T) {
	r := bare(t)
	pod := func(name string) *rig.Process {
		return rig.Spawn(t, rig.Command(t, []string{"HOSTNAME=" + name, "NATS_URL=" + r.URL, "DELAYER_INSTANCE_INDEX= Hostname"},
			"serve", "--http", "off", "--partitions", "12", "--instance-count", "3", "--mapping", "Modulo"))
	}
	pod("delayer-0")
	rig.Equal(t, "adopted", len(r.AwaitPartitionCounts(12).Instances[0].Adopted), 8)
	pod("delayer-1")
	r.AwaitPartitionCounts(6, 6)
	rig.Contains(t, r.CLI(0, "assign", "show"), "Index 2 is vacant")
	last := pod("delayer-2.delayer.default.svc")
	rig.Equal(t, "given back", fmt.Sprint(r.AwaitPartitionCounts(4, 4, 4).Instances[2].Partitions), "[2 5 8 11]")

	subject := subjectIn(5, 12)
	inbox := r.Listen(subject)
	r.Publish(subject, "cancelled", inHour, "Delayer-Id:x")
	last.Signal(os.Kill)
	last.Exit()
	r.Publish(subject, "adopted", now)
	rig.Equal(t, "a request while nobody owns the partition", r.Get(subject, "x").State, client.StatePending)
	rig.Equal(t, "a cancel", r.Cancel(subject, "x"), client.Cancelled)
	inbox.Expect("adopted")
	r.AwaitPartitionCounts(6, 6)
	pod("delayer-2")
	rig.Equal(t, "given back again", fmt.Sprint(r.AwaitPartitionCounts(4, 4, 4).Instances[2].Partitions), "[2 5 8 11]")

	nameless := pod("laptop")
	rig.Contains(t, nameless.AwaitLog("laptop"), "does not end in a dash and a number")
}

func TestAWorkingInstanceOutlivesAPartitionThatItCannotAdopt(t *testing.T) {
	r := bare(t)
	r.Sidecar(sidecar.Config{Partitions: 2})
	other := r.Sidecar(sidecar.Config{})
	rig.Must(r.JS.Publish(r.Ctx(), "_DELAYER.1.manifest", []byte("DLYM\x63 from the future")))(t)
	other.StopIgnoringError()
	r.DeleteLeases()
	awaitProblem(r, "partition 1 cannot be taken over")
	inbox := r.Listen(subjectIn(0, 2))
	r.Publish(subjectIn(0, 2), "flows", now)
	inbox.Expect("flows")
}
