package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/swap"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

func TestACancelsAnswerStaysTheSameUntilTheIDIsUsedAgain(t *testing.T) {
	r, first := running(t)
	inbox := r.Listen("a")
	r.Publish("a", "", inHour, "Delayer-Id:pending")
	r.Publish("a", "gone", now, "Delayer-Id:gone")
	unnamed := seqID(r.Publish("a", "", inHour))
	inbox.Expect("gone")
	check := func() {
		t.Helper()
		rig.Equal(t, "from another subject", r.Cancel("b", unnamed), client.NotFound)
		for id, want := range map[string]client.Result{
			"pending": client.Cancelled,
			unnamed:   client.Cancelled,
			"gone":    client.TooLate,
			"never":   client.NotFound,
		} {
			rig.Equal(t, id, r.Cancel("a", id), want)
		}
	}
	check()
	check()
	first.Stop()
	r.Sidecar(sidecar.Config{})
	check()

	r.Publish("a", "again", now, "Delayer-Id:pending")
	inbox.Expect("again")
	rig.Equal(t, "a cancel after the ID is used again", r.Cancel("a", "pending"), client.TooLate)
}

func TestTheAlarmIsSetAgainAfterTheOnlyMessageIsCancelled(t *testing.T) {
	r, _ := running(t)
	inbox := r.Listen("a")
	r.Publish("a", "only", "Delayer-In:1s", "Delayer-Id:x")
	cancelled := r.Cancel("a", "x") == client.Cancelled
	r.Publish("a", "later", "Delayer-In:1.2s")
	if !cancelled {
		inbox.Expect("only")
	}
	inbox.Expect("later")
}

func TestACancelStoredWhileTheSidecarIsDownWins(t *testing.T) {
	r, first := running(t)
	first.Stop()
	inbox := r.Listen("a")
	due := time.Now().Add(100 * time.Millisecond)
	r.Publish("a", "by header", rig.At(due), "Delayer-Id:x")
	r.Publish("a", "by the client", rig.At(due), "Delayer-Id:y")
	r.Publish("a", "kept", rig.At(due))
	r.Publish("a", "", "Delayer-Cancel:x")
	if _, err := r.Client.Cancel(r.Ctx(), "a", "y"); !errors.Is(err, client.ErrUnconfirmed) {
		t.Fatalf("with no sidecar, Cancel returned %v", err)
	}
	rig.SleepUntil(due)
	r.Sidecar(sidecar.Config{})
	inbox.Expect("kept")
	rig.Equal(t, "the cancel record", awaitRecord(r, "cancelled.x.a").Result, "cancelled")
}

func TestACancelWinsOverAMessageThatIsAlreadyChosen(t *testing.T) {
	r := bare(t)
	gate := newBatchGate()
	r.Sidecar(sidecar.Config{Partitions: 1, Processors: chainOf(t, gate.process)})
	inbox := r.Listen("*")
	r.Publish("a", "held", now, "Delayer-Id:x")
	rig.Receive(t, "the batch", gate.reached)

	r.Publish("b", "another subject flows", now)
	inbox.Expect("another subject flows")
	rig.Equal(t, "result", r.Cancel("a", "x"), client.Cancelled)
	close(gate.open)
	r.Publish("a", "last", now)
	inbox.Expect("last")
}

func TestAHoldCancelsWhatComesLater(t *testing.T) {
	r, _ := running(t)
	inbox := r.Listen("a")
	r.Publish("a", "", "Delayer-Cancel:held", "Delayer-Cancel-Tag:red", "Delayer-Hold:1h")
	r.Publish("a", "", "Delayer-Cancel:brief", "Delayer-Hold:1ns")
	r.Publish("a", "", "Delayer-Cancel:free")
	r.Publish("a", "held", now, "Delayer-Id:held")
	r.Publish("a", "red", now, "Delayer-Tags:red")
	r.Publish("a", "brief", now, "Delayer-Id:brief")
	r.Publish("a", "free", now, "Delayer-Id:free")
	inbox.Expect("brief", "free")
	rig.Equal(t, "state", r.Get("a", "held").State, client.StateCancelled)
}

func TestACancelAndAScheduleAreOneStep(t *testing.T) {
	r, _ := running(t)
	inbox := r.Listen("a")
	for _, id := range []string{"x", "y", "z"} {
		r.Publish("a", id, inHour, "Delayer-Id:"+id)
	}
	r.Publish("a", "next", "Delayer-Cancel:x", "Delayer-Cancel:y", now)
	r.Publish("a", "refused", "Delayer-Cancel:z", "Delayer-Id:z", "Delayer-In:soon")
	inbox.Expect("next")
	for _, id := range []string{"x", "y", "z"} {
		rig.Equal(t, id, r.Get("a", id).State, client.StateCancelled)
	}
}

func TestATagIsCancelledOnOneSubjectOrOnAll(t *testing.T) {
	r, _ := running(t)
	for i := range 40 {
		r.Publish("s."+strconv.Itoa(i%20), "", inHour, "Delayer-Tags:red, customer 7")
	}
	r.Publish("s.0", "", inHour, "Delayer-Tags:red", "Delayer-Id:spared")
	cancel := func(subject string) client.TagResult {
		return rig.Must(r.Client.CancelTag(r.Ctx(), subject, "customer 7", client.Hold(time.Hour)))(t)
	}
	rig.Equal(t, "one subject", cancel("s.0"), client.TagResult{Result: client.Cancelled, Cancelled: 2})
	rig.Equal(t, "all", cancel(""), client.TagResult{Result: client.Cancelled, Cancelled: 38})
	rig.Equal(t, "again", cancel(""), client.TagResult{Result: client.NotFound})
	rig.Equal(t, "untagged", r.Get("s.0", "spared").State, client.StatePending)
	rig.Equal(t, "held", r.Get("new", seqID(r.Publish("new", "", inHour, "Delayer-Tags:customer 7"))).State, client.StateCancelled)
}

func TestABlockStopsWhatComesDueWhileItExists(t *testing.T) {
	r, _ := running(t)
	inbox := r.Listen("a/b.c")
	bucket := r.Bucket()
	for _, key := range []string{
		"block.id.order=2E=C3=A9.a=2Fb.c",
		"block.tag.eu=20west",
		"block.id.deleted.a=2Fb.c",
		"block.id.purged.a=2Fb.c",
	} {
		rig.Must(bucket.Put(r.Ctx(), key, nil))(t)
	}
	rig.Must(0, errors.Join(bucket.Delete(r.Ctx(), "block.id.deleted.a=2Fb.c"), bucket.Purge(r.Ctx(), "block.id.purged.a=2Fb.c")))(t)
	rig.Must(bucket.Create(r.Ctx(), "block.id.expired.a=2Fb.c", nil, natsjs.KeyTTL(time.Second)))(t)

	named := r.Publish("a/b.c", "by sequence", inHour, "Delayer-Id:named")
	rig.Must(bucket.Put(r.Ctx(), fmt.Sprintf("block.id.=23%d.a=2Fb.c", named), nil))(t)
	r.Publish("a/b.c", "", "Delayer-Move:named", now)
	r.Publish("a/b.c", "by ID", now, "Delayer-Id:order.é")
	r.Publish("a/b.c", "by tag", now, "Delayer-Tags:x,eu west")
	r.Publish("a/b.c", "deleted", now, "Delayer-Id:deleted")
	r.Publish("a/b.c", "purged", now, "Delayer-Id:purged")
	r.Publish("a/b.c", "expired", "Delayer-In:1s", "Delayer-Id:expired")
	inbox.Expect("deleted", "purged", "expired")
	rig.Equal(t, "state", r.Get("a/b.c", "order.é").State, client.StateCancelled)
	rig.Equal(t, "the cancel record", awaitRecord(r, "cancelled.order=2E=C3=A9.a=2Fb.c").By, "block")
}

// A processor puts each message's block at the last moment, behind 300 other keys, so the sidecar's
// mirror of the bucket cannot have the block yet.
func TestABlockThatTheMirrorHasNotSeenYetWins(t *testing.T) {
	r := bare(t)
	r.Sidecar(sidecar.Config{Processors: chainOf(t, func(ctx context.Context, m *swap.Message) (bool, error) {
		if m.ID == "last" {
			return true, nil
		}
		for i := range 300 {
			if err := r.Conn.Publish(fmt.Sprintf("$KV.DELAYER_CANCEL.block.tag.%s-%d", m.ID, i), nil); err != nil {
				return false, err
			}
		}
		_, err := r.JS.Publish(ctx, "$KV.DELAYER_CANCEL.block.id."+m.ID+".a", nil)
		return true, err
	})})
	inbox := r.Listen("a")
	for i := range 20 {
		r.Publish("a", "blocked", now, "Delayer-Id:"+strconv.Itoa(i))
	}
	r.Publish("a", "last", now, "Delayer-Id:last")
	inbox.Expect("last")
	rig.Equal(t, "cancelled", r.Status().Ended["cancelled"], 20)
}

type cancelRecord struct{ Subject, ID, Result, By string }

// awaitRecord waits until the cancellation bucket has a cancel record under the key.
func awaitRecord(r *rig.Rig, key string) (record cancelRecord) {
	r.T.Helper()
	watcher := rig.Must(r.Bucket().Watch(r.Ctx(), key))(r.T)
	defer func() { _ = watcher.Stop() }()
	for {
		if entry := rig.Receive(r.T, key, watcher.Updates()); entry != nil {
			rig.Must(0, json.Unmarshal(entry.Value(), &record))(r.T)
			return record
		}
	}
}

func TestCancelRecordsAreKeptForAsLongAsTheHistory(t *testing.T) {
	r := bare(t)
	r.Sidecar(sidecar.Config{History: 3 * time.Second})
	rig.Must(r.Bucket().Put(r.Ctx(), "block.tag.lasting", nil))(t)
	r.Publish("a.b", "", inHour, "Delayer-Id:x")
	r.Publish("a.b", "", "Delayer-Cancel:x")
	rig.Equal(t, "the cancel record", awaitRecord(r, "cancelled.x.a.b"), cancelRecord{"a.b", "x", "cancelled", "id"})
	r.Cancel("a.b", "y")
	rig.Equal(t, "the cancel record", awaitRecord(r, "cancelled.y.a.b").Result, "not_found")

	r.Eventually("the cancel record has expired", func() bool {
		_, err := r.Bucket().Get(r.Ctx(), "cancelled.y.a.b")
		return errors.Is(err, natsjs.ErrKeyNotFound)
	})
	rig.Equal(t, "a cancel after the history has expired", r.Cancel("a.b", "x"), client.NotFound)
	rig.Must(r.Bucket().Get(r.Ctx(), "block.tag.lasting"))(t)
}
