package e2e

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// seqID returns the ID that a message has by its sequence in the log.
func seqID(seq uint64) string { return "#" + strconv.FormatUint(seq, 10) }

func TestADeliveryHasTheUsersHeadersAndOurs(t *testing.T) {
	r, _ := running(t)
	r.Stream(orders)
	inbox := r.Watch("ORDERS")
	seq := r.Publish("orders.timeout", "\x00body\xff", "delayer-in: 50 MS ", "Delayer-Tags:a",
		"traceparent:00-ab-01", "Twice:2", "Twice:1", "Status:404", "Nats-Msg-Id:mine", "Nats-Expected-Stream:DELAYER_LOG")

	msg := inbox.Next()
	rig.Equal(t, "subject and body", msg.Subject+string(msg.Data), "orders.timeout\x00body\xff")
	stored := rig.Must(rig.Must(r.JS.Stream(r.Ctx(), "DELAYER_LOG"))(t).GetMsg(r.Ctx(), seq))(t).Time
	want := nats.Header{
		"traceparent": {"00-ab-01"}, "Twice": {"2", "1"}, "Status": {"404"}, "Delayer-Id": {seqID(seq)}, "Delayer-Tags": {"a"},
		"Delayer-Due": {stored.Add(50 * time.Millisecond).UTC().Format(time.RFC3339Nano)}, "Nats-Msg-Id": msg.Header["Nats-Msg-Id"],
	}
	id := msg.Header.Get("Nats-Msg-Id")
	if !reflect.DeepEqual(msg.Header, want) || id == "" || id == "mine" {
		t.Fatalf("got %v, want %v", msg.Header, want)
	}
}

func TestAFractionOfASecondIsNotDropped(t *testing.T) {
	r, _ := running(t)
	r.Stream(orders)
	inbox := r.Watch("ORDERS")
	due := time.Now().Truncate(time.Second).Add(1900 * time.Millisecond)
	r.Publish("orders.a", "", rig.At(due))
	if stored := rig.Must(inbox.Next().Metadata())(t).Timestamp; stored.Before(due) {
		t.Fatalf("stored %s early", due.Sub(stored))
	}
}

func TestALongDelaySurvivesRestartsOfSidecarAndServer(t *testing.T) {
	r, first := running(t)
	inbox := r.Listen("a")
	r.Publish("a", "in an hour", inHour, "Delayer-Id:x")
	before := r.Get("a", "x")

	first.Stop()
	second := r.Sidecar(sidecar.Config{})
	if strings.Contains(second.String(), "standing by") {
		t.Error("after a clean stop the next sidecar waited for a lease")
	}
	r.Server.Stop()
	r.StartServer()

	r.Publish("a", "now", now)
	inbox.Expect("now")
	if after := r.AwaitState("a", "x", client.StatePending); !after.Due.Equal(before.Due) {
		t.Fatalf("the due time went from %s to %s", before.Due, after.Due)
	}
}

func TestFarDueTimesWaitAndImpossibleOnesAreRefused(t *testing.T) {
	r, _ := running(t)
	inbox := r.Listen("a")
	far := time.Now().AddDate(99, 0, 0)
	r.Publish("a", "50 days", "Delayer-In:50d", "Delayer-Id:days")
	r.Publish("a", "99 years", rig.At(far), "Delayer-Id:years")
	r.Publish("a", "9999", "Delayer-At:9999-01-01T00:00:00Z", "Delayer-Id:never")
	r.Publish("a", "last", "Delayer-In:50ms")

	inbox.Expect("last")
	rig.Equal(t, "50 days", r.Get("a", "days").State, client.StatePending)
	rig.Equal(t, "99 years", r.AwaitState("a", "years", client.StatePending).Due.UnixNano(), far.UnixNano())
	rig.Equal(t, "9999", r.Get("a", "never").State, client.StateDead)
}

func TestAShortDelayDoesNotWaitBehindLongOnes(t *testing.T) {
	r, _ := running(t)
	inbox := r.Listen("a")
	r.PublishAll(5000, func(int) *nats.Msg { return rig.Msg("delay.a", "long", inHour) })
	r.Publish("a", "short", "Delayer-In:100ms")
	inbox.Expect("short")
}

func TestIdenticalMessagesWithNoIDAreBothDelivered(t *testing.T) {
	r, _ := running(t)
	r.Stream(orders)
	due := rig.At(time.Now().Add(50 * time.Millisecond))
	r.Publish("orders.a", "twin", due)
	r.Publish("orders.a", "twin", due)
	r.Watch("ORDERS").Expect("twin", "twin")
}

func TestASubjectLeavesByDueTimeThenArrival(t *testing.T) {
	r, first := running(t)
	first.Stop()
	inbox := r.Listen("a")
	past := time.Now().Add(-time.Hour)
	for i, offset := range []time.Duration{3, 1, 2, 1} {
		r.Publish("a", fmt.Sprintf("due %d, came %d", offset, i), rig.At(past.Add(offset)))
	}
	r.Sidecar(sidecar.Config{})
	inbox.Expect("due 1, came 1", "due 1, came 3", "due 2, came 2", "due 3, came 0")
}

func TestAnEarlierMessageOvertakesOneThatIsAlreadyChosen(t *testing.T) {
	r := bare(t)
	gate := newBatchGate()
	r.Sidecar(sidecar.Config{Processors: chainOf(t, gate.process)})
	inbox := r.Listen("a")
	r.Publish("a", "held", now)
	rig.Receive(t, "the batch", gate.reached)
	r.Publish("a", "earlier", rig.At(time.Now().Add(-time.Hour)))
	close(gate.open)
	inbox.Expect("earlier", "held")
}

func TestTheSameIDReplacesOrIsKept(t *testing.T) {
	r, _ := running(t)
	inbox := r.Listen("a")
	first := r.Publish("a", "first", inHour, "Delayer-Id:x")
	r.Publish("a", "second", inHour, "Delayer-Id:x")
	third := r.Publish("a", "third", now, "Delayer-Id:x", "Delayer-If-Exists:keep")
	r.Publish("b", "elsewhere", inHour, "Delayer-Id:x")
	for _, seq := range []uint64{first, third} {
		rig.Equal(t, seqID(seq), r.Get("a", seqID(seq)).State, client.StateReplaced)
	}
	r.Publish("a", "", "Delayer-Move:x", now)
	inbox.Expect("second")
	rig.Equal(t, "the message with the same ID on another subject", r.Get("b", "x").State, client.StatePending)
}

func TestAnIDPublishedAgainAsItsFirstMessageLeavesIsNeverLost(t *testing.T) {
	r, _ := running(t)
	target := r.Stream(orders)
	const ids = 600
	for i := range ids {
		id := "Delayer-Id:" + strconv.Itoa(i)
		r.Publish("orders.a", "first", id, "Delayer-In:"+strconv.Itoa(i%10*100)+"us")
		r.Publish("orders.a", "second", id, "Delayer-In:1ms")
	}
	r.AwaitEmpty()
	seconds := map[string]int{}
	r.Each(target, func(msg natsjs.Msg) {
		if string(msg.Data()) == "second" {
			seconds[msg.Headers().Get("Delayer-Id")]++
		}
	})
	if len(seconds) != ids || slices.Max(slices.Collect(maps.Values(seconds))) != 1 {
		t.Fatalf("%d of %d second messages arrived, or one of them arrived twice", len(seconds), ids)
	}
}

func TestAMoveKeepsTheBodyAndAnswersTruly(t *testing.T) {
	r, _ := running(t)
	inbox := r.Listen("a")
	move := func(id string, to client.When) client.Result { return rig.Must(r.Client.Move(r.Ctx(), "a", id, to))(t) }
	r.Publish("a", "body", inHour, "Delayer-Id:x")
	later := time.Now().Add(48 * time.Hour)

	rig.Equal(t, "later", move("x", client.At(later)), client.Moved)
	rig.Equal(t, "due", r.Get("a", "x").Due.UnixNano(), later.UnixNano())
	rig.Equal(t, "now", move("x", client.In(0)), client.Moved)
	inbox.Expect("body")
	rig.Equal(t, "after it left", move("x", client.At(later)), client.TooLate)
	rig.Equal(t, "unknown", move("y", client.In(0)), client.NotFound)
}

func TestAMessageThatCannotLeaveInTimeExpires(t *testing.T) {
	r, _ := running(t)
	inbox := r.Listen("a")
	past := rig.At(time.Now().Add(-time.Minute))
	r.Publish("a", "stale", past, "Delayer-Expires:30s", "Delayer-Id:stale")
	r.Publish("a", "fresh", past, "Delayer-Expires:1h")
	inbox.Expect("fresh")
	rig.Equal(t, "state", r.Get("a", "stale").State, client.StateExpired)

	r.Publish("nobody.listens", "", now, "Delayer-Expires:100ms", "Delayer-Id:x")
	r.AwaitState("nobody.listens", "x", client.StateExpired)
}

func TestADueTimeInAZoneIsDeliveredAndSurvivesARestart(t *testing.T) {
	r, first := running(t)
	inbox := r.Listen("a")
	r.Publish("a", "", "Delayer-At:2099-07-01 09:00", "Delayer-Time-Zone:asia/tokyo", "Delayer-Id:x")
	r.Publish("a", "past", "Delayer-At:2020-07-01T09:00[Asia/Tokyo]")
	inbox.Expect("past")
	first.Stop()
	r.Sidecar(sidecar.Config{})
	rig.Equal(t, "due", r.Get("a", "x").Due.Format(time.RFC3339), "2099-07-01T00:00:00Z")
}

func TestADeliveryCanBePublishedAgainAsARetry(t *testing.T) {
	r, _ := running(t)
	r.Stream(orders)
	inbox := r.Watch("ORDERS")
	r.Publish("orders.a", "job", now, "Attempt:1")

	delivery := inbox.Next()
	delivery.Header.Set("Delayer-In", "1ms")
	rig.Must(r.JS.PublishMsg(r.Ctx(), &nats.Msg{Subject: "delay.orders.a", Header: delivery.Header, Data: delivery.Data}))(t)
	inbox.Expect("job")

	// The log has now seen this delivery's Nats-Msg-Id, so the client must not publish it with that
	// ID again.
	receipt := rig.Must(r.Client.ScheduleMsg(r.Ctx(), delivery, client.In(0)))(t)
	retry := inbox.Next()
	rig.Equal(t, "headers", retry.Header.Get("Attempt")+retry.Header.Get("Delayer-Id"), "1"+receipt.ID)
}
