package e2e

import (
	"context"
	"slices"
	"strconv"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/swap"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

func TestInstancesShareThePartitionsAndEachAnswersForAll(t *testing.T) {
	r := bare(t)
	r.Sidecar(sidecar.Config{Partitions: 4, InstanceIndexes: []int{0}, InstanceCount: 2})
	r.Sidecar(sidecar.Config{InstanceIndexes: []int{1}, InstanceCount: 2})
	r.Eventually("each instance has its partitions", func() bool {
		in := r.Status().Instances
		return len(in) == 2 && slices.Equal(in[0].Partitions, []int{0, 2}) && slices.Equal(in[1].Partitions, []int{1, 3})
	})

	inbox := r.Listen("s.*")
	for i := range 40 {
		subject := "s." + strconv.Itoa(i)
		r.Publish(subject, "", inHour, "Delayer-Id:x")
		rig.Equal(t, "state", r.Get(subject, "x").State, client.StatePending)
		rig.Equal(t, "cancel", r.Cancel(subject, "x"), client.Cancelled)
		r.Publish(subject, subject, now)
		inbox.Expect(subject)
	}
}

func TestASecondInstanceOnAnIndexStandsByAndTakesOver(t *testing.T) {
	r, first := running(t)
	second := r.Serve("--instance-index", "0")
	holder := r.Status().Partitions[0].Owner
	rig.Contains(t, second.AwaitLog("standing by"), "instance "+holder, "holds index 0")
	rig.Contains(t, fetch(t, urlIn(second, "health checks")), "503 standing by", "holds index 0")
	rig.Contains(t, r.CLI(0, "status"), "stands by: instance "+holder)
	r.AwaitPartitionCounts(16, 0)
	inbox := r.Listen("a")
	r.Publish("a", "before", now)
	inbox.Expect("before")

	first.Stop()
	second.AwaitLog("msg=dispatching")
	r.Publish("a", "after", now)
	inbox.Expect("after")
}

// The target is a core subscriber, so no duplicate window can hide a second release.
func TestAnOwnerThatWasDisconnectedReleasesNothingMore(t *testing.T) {
	r := bare(t)
	proxy := r.Proxy()
	gate := newBatchGate()
	old := r.Launch(r.Connect(proxy.URL), sidecar.Config{Partitions: 1, Processors: chainOf(t, gate.process)})
	old.AwaitLog("msg=dispatching")
	inbox := r.Listen("a")
	r.Publish("a", "held", now)
	rig.Receive(t, "the batch", gate.reached)
	proxy.Hold()
	close(gate.open)

	r.Sidecar(sidecar.Config{})
	inbox.Expect("held")
	proxy.Release()
	old.AwaitLog("lost to another instance")
	old.AwaitLog("standing by")
	r.Publish("a", "last", now)
	inbox.Expect("last")
	rig.Equal(t, "claims", r.Status().Partitions[0].Epoch, 2)
}

func TestACleanStopSettlesAllThatItReleased(t *testing.T) {
	r := bare(t)
	flowing := wait.NewSignal()
	first := r.Sidecar(sidecar.Config{Processors: chainOf(t, func(_ context.Context, m *swap.Message) (bool, error) {
		if string(m.Body) == "1000" {
			flowing.Raise()
		}
		return true, nil
	})})
	inbox := r.Listen("a")
	bodies := make([]string, 4000)
	for i := range bodies {
		bodies[i] = strconv.Itoa(i)
	}
	r.Publish("a", "start", now)
	inbox.Expect("start")
	for _, body := range bodies {
		rig.Must(0, r.Conn.PublishMsg(&nats.Msg{Subject: "delay.a", Data: []byte(body), Header: nats.Header{"Delayer-In": {"0s"}}}))(t)
	}
	rig.Receive(t, "the flow", flowing)
	first.Stop()
	r.Sidecar(sidecar.Config{})
	inbox.Expect(bodies...)
}
