package e2e

import (
	"strconv"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

const recordKeys = "$KV.DELAYER_CANCEL.cancelled."

func isCancelRecord(subject string) bool { return strings.HasPrefix(subject, recordKeys) }

// launchBehind starts a sidecar that reaches the server through a proxy, and waits until it dispatches.
func launchBehind(r *rig.Rig, proxy *rig.Proxy, config sidecar.Config) *rig.Sidecar {
	r.T.Helper()
	s := r.Launch(r.Connect(proxy.URL), config)
	s.AwaitLog("msg=dispatching")
	return s
}

// scheduleTagged schedules messages with the tag "red" for the subject "tagged", and numbers them from 0.
func scheduleTagged(r *rig.Rig, count int) {
	r.T.Helper()
	r.PublishAll(count, func(i int) *nats.Msg {
		return rig.Msg("delay.tagged", "", inHour, "Delayer-Id:"+strconv.Itoa(i), "Delayer-Tags:red")
	})
}

func awaitRecordCount(r *rig.Rig, count int) {
	r.T.Helper()
	r.Eventually("every cancel record is written", func() bool {
		return len(r.Subjects(cancelStream, recordKeys+">")) == count
	})
}

func TestCancelRecordsThatLagDelayNoDeliveryAndOutliveTheLog(t *testing.T) {
	const count = 5000
	r := bare(t)
	proxy := r.Proxy()
	proxy.Drop(isCancelRecord)
	first := launchBehind(r, proxy, trimming)
	scheduleTagged(r, count)
	r.Publish("tagged", "", "Delayer-Cancel-Tag:red")

	// The partition cannot read past these bodies without a checkpoint.
	schedule(r, 0, 24, 400_000)
	deliverAndCheck(r, 400_000, 23)
	r.AwaitState("tagged", strconv.Itoa(count-1), client.StateCancelled)
	r.AwaitTruncated()
	rig.Equal(t, "cancel records", len(r.Subjects(cancelStream, recordKeys+">")), 0)

	proxy.Sever()
	first.StopIgnoringError()
	r.DeleteLeases()
	r.Sidecar(trimming)
	awaitRecordCount(r, count)
	rig.Equal(t, "the cancel record", awaitRecord(r, "cancelled.7.tagged"), cancelRecord{"tagged", "7", "cancelled", "tag"})
}

func TestTheNextOwnerWritesTheCancelRecordsThatAreLeft(t *testing.T) {
	r := bare(t)
	proxy := r.Proxy()
	proxy.Drop(isCancelRecord)
	config := sidecar.Config{Partitions: 1, InstanceIndexes: []int{0}}
	first := launchBehind(r, proxy, config)
	r.Launch(r.Connect(r.URL), config)
	rig.Equal(t, "the first cancel", r.Cancel("a", "x"), client.NotFound)
	r.Publish("a", "", inHour, "Delayer-Id:x")
	rig.Equal(t, "the second cancel", r.Cancel("a", "x"), client.Cancelled)
	r.Cancel("a", "last")

	first.Stop()
	awaitRecord(r, "cancelled.last.a")
	rig.Equal(t, "the cancel record", awaitRecord(r, "cancelled.x.a").Result, "cancelled")
}

func TestACancelThatWaitsForTheHistoryDelaysNoDelivery(t *testing.T) {
	r := bare(t)
	config := sidecar.Config{Partitions: 1}
	first := r.Sidecar(config)
	inbox := r.Listen("a")
	r.Publish("a", "early", now, "Delayer-Id:early")
	inbox.Expect("early")
	r.AwaitState("a", "early", client.StateDelivered)
	first.Stop()

	// A start reads no history, so from then on the proxy can keep every page from the sidecar.
	proxy := r.Proxy()
	launchBehind(r, proxy, config)
	proxy.Drop(func(subject string) bool { return strings.Contains(subject, ".GET."+rig.Index) })
	r.Publish("a", "", "Delayer-Cancel:early")
	r.Publish("a", "", "Delayer-Cancel:again")
	r.Publish("a", "cancelled", inHour, "Delayer-Id:again")
	rig.Equal(t, "the cancel of a pending message", r.Cancel("a", "again"), client.Cancelled)
	r.Publish("a", "", "Delayer-Id:early", "Delayer-In:never")
	r.Publish("a", "", "Delayer-Cancel:last")
	r.Publish("a", "on time", now)
	inbox.Expect("on time")
	rig.Equal(t, "cancel records", len(r.Subjects(cancelStream, recordKeys+">")), 0)

	proxy.Drop(nil)
	awaitRecord(r, "cancelled.last.a")
	rig.Equal(t, "the first cancel", awaitRecord(r, "cancelled.early.a").Result, "too_late")
	rig.Equal(t, "the last cancel of its ID", awaitRecord(r, "cancelled.again.a").Result, "cancelled")
	rig.Equal(t, "a later cancel", r.Cancel("a", "early"), client.TooLate)
}

func TestALargeCancelByTagHoldsBeforeItsRowsAreRemovedAndThroughACrash(t *testing.T) {
	const count = 3000
	r := bare(t)
	proxy := r.Proxy()
	first := launchBehind(r, proxy, trimming)
	scheduleTagged(r, count)

	// Only records remove the rows, and none gets through.
	proxy.Drop(func(subject string) bool { return strings.HasSuffix(subject, ".rec") })
	result := rig.Must(r.Client.CancelTag(r.Ctx(), "", "red"))(t)
	rig.Equal(t, "the answer", result, client.TagResult{Result: client.Cancelled, Cancelled: count})
	rig.Equal(t, "the last message", r.Get("tagged", strconv.Itoa(count-1)).State, client.StateCancelled)
	rig.Equal(t, "pending messages", r.Status().Pending, 0)
	cancelSeq := r.State(rig.Log).LastSeq
	r.Eventually("a checkpoint covers the cancel", func() bool {
		manifest := rig.Must(codec.DecodeManifest(r.Last(rig.Index, manifests).Data))(t)
		return manifest.Position >= cancelSeq
	})
	rig.Equal(t, "cancel records", len(r.Subjects(cancelStream, recordKeys+">")), 0)

	proxy.Sever()
	first.StopIgnoringError()
	r.DeleteLeases()
	r.Sidecar(trimming)
	awaitRecordCount(r, count)
}
