package e2e

import (
	"fmt"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/wire/assignment"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

func TestNothingLeavesAfterAPauseThroughHandoversAndRestarts(t *testing.T) {
	r := rig.New(t, nil)
	flags := []string{"--partitions", "4", "--trim-after", "200ms"}
	first := r.Serve(flags...)
	second := r.Serve(flags...)
	r.AwaitPartitionCounts(2, 2)
	target := loadTarget(r)
	other := r.Listen("other")
	const count = 40_000
	stored := func() uint64 { return r.State("ORDERS").Msgs }

	// Pause twice in the middle of a burst.
	rig.Must(0, r.Client.Pause(r.Ctx(), "orders.>"))(t)
	r.PublishAll(count, func(i int) *nats.Msg { return numbered(i, time.Now()) })
	var atPause uint64
	stillPaused := func(when string) {
		r.Publish("other", when, now)
		other.Expect(when)
		r.Status()
		rig.Equal(t, "stored, "+when, stored(), atPause)
	}
	for range 2 {
		rig.Must(r.Client.Resume(r.Ctx(), "orders.>"))(t)
		rig.Must(0, r.Client.Pause(r.Ctx(), "orders.>"))(t)
		atPause = stored()
		stillPaused("after the pause")
	}
	t.Log(atPause)
	if atPause == count {
		t.Fatal("the burst was over before the pause")
	}
	rig.Equal(t, "a cancel", r.Cancel(loadSubject(count-1), strconv.Itoa(count-1)), client.Cancelled)
	for range 4 {
		r.Fleet("").Change(assignment.Move{Instance: "0", Indexes: []int{1}, Swap: true})
		stillPaused("after a handover")
	}
	r.Eventually("only checkpoints have the pause", func() bool { return len(r.Subjects(rig.Log, "_DELAYER.*.all")) == 0 })
	terminate(t, first)
	second.Signal(os.Kill)
	second.Exit()
	r.Serve(flags...).AwaitLog("msg=dispatching")
	stillPaused("after a restart")

	rig.Contains(t, r.CLI(0, "status"), "PAUSED", "orders.>", "ago")
	rig.Contains(t, r.Get(loadSubject(count-2), strconv.Itoa(count-2)).Error, "orders.> is paused")
	rig.Contains(t, r.CLI(3, "resume", "orders.1"), "not among the patterns", "orders.>")
	r.CLI(0, "resume", " orders.> ")
	r.AwaitEmpty()
	audit(r, target, count, func(i int) bool { return i != count-1 })
}

func TestAPauseHoldsABatchThatWasChosenBeforeIt(t *testing.T) {
	r := bare(t)
	gate := newBatchGate()
	r.Sidecar(sidecar.Config{Partitions: 1, Processors: chainOf(t, gate.process)})
	inbox := r.Listen("*")
	r.Publish("a", "held", now)
	rig.Receive(t, "the batch", gate.reached)
	r.CLI(0, "pause", "a")
	close(gate.open)
	for _, body := range []string{"one", "two", "three"} {
		r.Publish("b", body, now)
		inbox.Expect(body)
	}
	r.CLI(0, "resume", "a")
	inbox.Expect("held")
}

func TestAPauseThatWouldHoldNothingOrIsOneTooManyIsRefused(t *testing.T) {
	r, _ := running(t)
	for pattern, says := range map[string]string{
		"delay.orders.>": "leave out the prefix",
		"orders*":        "a whole token",
		"a..b":           "a subject or a pattern",
		"":               "a subject or a pattern",
	} {
		rig.Contains(t, r.CLI(1, "pause", pattern), says)
	}
	for i := range 64 {
		rig.Must(0, r.Client.Pause(r.Ctx(), "s"+strconv.Itoa(i)))(t)
	}
	since := rig.Must(r.Client.Paused(r.Ctx()))(t)[0]
	rig.Must(0, r.Client.Pause(r.Ctx(), "s0"))(t)
	rig.Equal(t, "a pause that is repeated", rig.Must(r.Client.Paused(r.Ctx()))(t)[0], since)
	rig.Contains(t, fmt.Sprint(r.Client.Pause(r.Ctx(), "more")), "which is the limit")
}
