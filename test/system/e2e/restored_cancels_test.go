package e2e

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/nats-delayer/delayer/cancel"
	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

func TestARestoredCancelSparesANewMessageWhoseIDLooksLikeARun(t *testing.T) {
	t.Parallel()
	const id = "report@2030-01-01T00:00:00Z"
	r := stoppedWithTarget(t)
	r.Publish("orders.a", "cancelled", inHour, "Delayer-Id:"+id)
	synced := markSynced(r, rig.Log)
	r.Publish("orders.a", "", "Delayer-Cancel:"+id)
	r.Sidecar(onePartition).Stop()
	synced.losePower(false)

	r.Publish("orders.a", "scheduled again", inHour, "Delayer-Id:"+id)
	r.Sidecar(onePartition)
	awaitProblem(r, "DELAYER_LOG has lost what it stored after")
	rig.Equal(t, "the state", r.Get("orders.a", id).State, client.StatePending)
}

// A host with no battery for its clock comes back from a power loss at an earlier time. New messages then look
// as if they were stored before the cancels that were lost.
func TestARestoredCancelSparesANewMessageAfterTheClockHasGoneBack(t *testing.T) {
	t.Parallel()
	r := stoppedWithTarget(t)
	r.Publish("orders.a", "survives", inHour, "Delayer-Id:survives")
	synced := markSynced(r, rig.Log)
	r.Publish("orders.a", "lost", inHour, "Delayer-Id:lost")
	r.Publish("orders.a", "", "Delayer-Cancel:lost", "Delayer-Cancel:survives")
	r.Sidecar(onePartition).Stop()
	synced.losePower(false)

	// A test cannot set the server's clock back, so it moves the cancel records forward.
	bucket := r.Bucket()
	for _, key := range rig.Must(bucket.Keys(r.Ctx()))(t) {
		if record, err := cancel.DecodeRecord(rig.Must(bucket.Get(r.Ctx(), key))(t).Value()); err == nil {
			record.Time = record.Time.Add(time.Hour)
			rig.Must(bucket.Put(r.Ctx(), key, rig.Must(json.Marshal(record))(t)))(t)
		}
	}
	r.Publish("orders.a", "has the lost sequence", inHour, "Delayer-Id:new")
	r.Sidecar(onePartition)
	awaitProblem(r, "DELAYER_LOG has lost what it stored after")
	rig.Equal(t, "the new message", r.Get("orders.a", "new").State, client.StatePending)
	rig.Equal(t, "the message that survived", r.Get("orders.a", "survives").State, client.StateCancelled)
}
