package upgrade

import (
	"encoding/json"
	"os"
	"testing"
	"time"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

const (
	now    = "Delayer-In:0s"
	inHour = "Delayer-In:1h"
)

// storeCase is one kind of state that delayer stores. Each case has subjects of its own.
type storeCase struct {
	name string
	// write creates the state while the released version runs.
	write func(r *rig.Rig)
	// check requires that the current version has the state and acts on it.
	check func(r *rig.Rig)
}

var storeCases = []storeCase{
	{
		name: "processors",
		write: func(r *rig.Rig) {
			for _, region := range []string{"us", "eu"} {
				rules := "processors: [{name: stamp, headers: {set: {Region: " + region + "}}}]"
				rig.Must(r.Client.ApplyProcessors(r.Ctx(), "rules.yaml", rules))(r.T)
			}
		},
		check: func(r *rig.Rig) {
			inbox := r.Listen("stamped")
			r.Publish("stamped", "", now)
			rig.Equal(r.T, "the region", inbox.Next().Header.Get("Region"), "eu")
			current.run(r, "processors", "rollback")
			r.Publish("stamped", "", now)
			rig.Equal(r.T, "the region after a rollback", inbox.Next().Header.Get("Region"), "us")
		},
	},
	{
		name: "pending messages",
		write: func(r *rig.Rig) {
			r.Publish("pending", "first \xff", inHour, "Delayer-Id:a", "Mine:1")
			r.Publish("pending", "tagged", inHour, "Delayer-Id:b", "Delayer-Tags:red,blue")
			r.Publish("pending", "zoned", "Delayer-At:2110-01-01 09:00:00", "Delayer-Time-Zone:Asia/Tokyo", "Delayer-Id:c")
		},
		check: func(r *rig.Rig) {
			inbox := r.Listen("pending")
			moveToNow(r, "pending", "a")
			got := inbox.Next()
			rig.Equal(r.T, "the body and the header", string(got.Data)+got.Header.Get("Mine"), "first \xff1")
			byTag := rig.Must(r.Client.CancelTag(r.Ctx(), "pending", "blue"))(r.T)
			rig.Equal(r.T, "the number cancelled by tag", byTag.Cancelled, 1)
			rig.Equal(r.T, "the due time", r.Get("pending", "c").Due.UTC(), time.Date(2110, 1, 1, 0, 0, 0, 0, time.UTC))
		},
	},
	{
		name: "series",
		write: func(r *rig.Rig) {
			inbox := r.Listen("series")
			r.Publish("series", "run", "Delayer-Id:s", "Delayer-Cron:0 9 1 1 *", "Delayer-Time-Zone:Europe/Berlin", "Delayer-Count:3")
			moveToNow(r, "series", "s")
			inbox.Expect("run")
			awaitRunsLeft(r, 2)
		},
		check: func(r *rig.Rig) {
			inbox := r.Listen("series")
			awaitRunsLeft(r, 2)
			moveToNow(r, "series", "s")
			inbox.Expect("run")
			awaitRunsLeft(r, 1)
		},
	},
	{
		name:  "holds",
		write: func(r *rig.Rig) { r.Cancel("held", "h", client.Hold(time.Hour)) },
		check: func(r *rig.Rig) {
			r.Publish("held", "", inHour, "Delayer-Id:h")
			r.AwaitState("held", "h", client.StateCancelled)
		},
	},
	{
		name: "blocks",
		write: func(r *rig.Rig) {
			r.Publish("blocked", "by ID", inHour, "Delayer-Id:b/1")
			r.Publish("blocked", "by tag", inHour, "Delayer-Id:b/2", "Delayer-Tags:stop")
			for _, key := range []string{"block.id.b=2F1.blocked", "block.tag.stop"} {
				rig.Must(r.Bucket().Put(r.Ctx(), key, nil))(r.T)
			}
		},
		check: func(r *rig.Rig) {
			for _, id := range []string{"b/1", "b/2"} {
				moveToNow(r, "blocked", id)
				r.AwaitState("blocked", id, client.StateCancelled)
			}
		},
	},
	{
		name: "dead letters",
		write: func(r *rig.Rig) {
			r.Publish("dead", "repaired", "Delayer-In:soon", "Delayer-Id:d")
			r.Eventually("there is a dead letter", func() bool { return r.State("DELAYER_DEAD").Msgs == 1 })
		},
		check: func(r *rig.Rig) {
			rig.Equal(r.T, "the number of dead letters", r.State("DELAYER_DEAD").Msgs, 1)
			rig.Contains(r.T, current.run(r, "dead", "show", "1"), "bad_duration", "repaired")
			inbox := r.Listen("dead")
			current.run(r, "dead", "retry", "1", "--in", "0s")
			inbox.Expect("repaired")
		},
	},
	{
		name: "history",
		write: func(r *rig.Rig) {
			r.Publish("orders.history", "", now, "Delayer-Id:delivered")
			r.AwaitState("orders.history", "delivered", client.StateDelivered)
			r.Publish("orders.history", "", inHour, "Delayer-Id:cancelled")
			r.Cancel("orders.history", "cancelled")
		},
		check: func(r *rig.Rig) {
			rig.Equal(r.T, "a late cancel", r.Cancel("orders.history", "delivered"), client.TooLate)
			rig.Equal(r.T, "a repeated cancel", r.Cancel("orders.history", "cancelled"), client.Cancelled)
			rig.Equal(r.T, "the number of deliveries", r.State(orders.Name).Msgs, 1)
		},
	},
	{
		name: "pauses",
		write: func(r *rig.Rig) {
			rig.Must(0, r.Client.Pause(r.Ctx(), "paused.>"))(r.T)
			r.Publish("paused.a", "overdue", now)
		},
		check: func(r *rig.Rig) {
			inbox := r.Listen("paused.a")
			rig.Equal(r.T, "whether it was paused", rig.Must(r.Client.Resume(r.Ctx(), "paused.>"))(r.T), true)
			inbox.Expect("overdue")
		},
	},
}

// TestAStoreOfTheReleasedVersionOpens has the released version write every kind of state. The log is
// then truncated, so the current version can find that state only in checkpoints and buckets.
func TestAStoreOfTheReleasedVersionOpens(t *testing.T) {
	t.Parallel()
	r := rig.New(t, nil)
	r.Stream(orders)
	old := released.serve(r)
	old.awaitReady()
	rig.Equal(t, "the version that writes", r.Status().Instances[0].Version, releasedStamp)
	for _, c := range storeCases {
		c.write(r)
	}
	r.AwaitTruncated()
	rig.Equal(t, "whether there are pages of bodies", r.State(rig.Pages).Msgs > 0, true)
	pending := listPending(r)
	old.stop()

	current.serve(r).awaitReady()
	rig.Equal(t, "the pending messages", listPending(r), pending)
	for _, c := range storeCases {
		t.Log("checking the", c.name)
		c.check(r)
	}
	rig.Equal(t, "the number of problems", len(r.Status().Problems), 0)
}

// TestADeliveryThatTheReleasedVersionLeftInDoubtIsSentAgain kills the released version while it waits
// for a target. The current version must replay its records from the log, and send the message again
// with the same Nats-Msg-Id, so that a stream would store it only once.
func TestADeliveryThatTheReleasedVersionLeftInDoubtIsSentAgain(t *testing.T) {
	t.Parallel()
	r := rig.New(t, nil)
	old := released.serve(r, "--trim-after", "1h")
	old.awaitReady()
	// This subscriber never acknowledges, as a stream would.
	silent := r.Listen("silent")
	r.Publish("silent", "in doubt", now, "Delayer-Id:x", "Delayer-Delivery:stream")
	first := silent.Next()
	old.process.Signal(os.Kill)
	old.process.Exit()
	r.DeleteLeases()

	silent = r.Listen("silent")
	current.serve(r).awaitReady()
	second := silent.Next()
	rig.Equal(t, "the body", string(second.Data), "in doubt")
	for _, name := range []string{"Nats-Msg-Id", "Delayer-Id", "Delayer-Due"} {
		rig.Equal(t, "whether the first attempt has "+name, first.Header.Get(name) != "", true)
		rig.Equal(t, name, second.Header.Get(name), first.Header.Get(name))
	}
	rig.Must(0, second.Respond([]byte(`{"stream":"SILENT","seq":1}`)))(t)
	rig.Equal(t, "a cancel", r.Cancel("silent", "x"), client.TooLate)
}

func moveToNow(r *rig.Rig, subject, id string) {
	r.T.Helper()
	rig.Equal(r.T, "the move of "+id, rig.Must(r.Client.Move(r.Ctx(), subject, id, client.In(0)))(r.T), client.Moved)
}

func awaitRunsLeft(r *rig.Rig, left int) {
	r.T.Helper()
	r.Await("series", "s", "at its next run", func(m client.Message) bool {
		return m.State == client.StatePending && m.Series.Left == left
	})
}

// listPending describes every pending message, as lines of JSON.
func listPending(r *rig.Rig) string {
	var lines string
	for m, err := range r.Client.List(r.Ctx()) {
		rig.Must(0, err)(r.T)
		lines += string(rig.Must(json.Marshal(m))(r.T)) + "\n"
	}
	return lines
}
