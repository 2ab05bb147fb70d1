package cancel_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"go.uber.org/goleak"

	"github.com/nats-delayer/delayer/cancel"
	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/test/delayertest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// subject needs escaping, as do most of the IDs and tags below.
const subject = "orders.tenant/é.a=b"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// deployment is a real sidecar, whose bucket the tests use through nats.go's KV client as a user
// would.
type deployment struct {
	t      *testing.T
	env    *delayertest.Env
	bucket natsjs.KeyValue
}

func start(t *testing.T) deployment {
	t.Helper()
	env := delayertest.Start(t)
	_, err := env.JetStream.CreateStream(t.Context(), natsjs.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>"}})
	must(t, err)
	bucket, err := env.JetStream.KeyValue(t.Context(), "DELAYER_CANCEL")
	must(t, err)
	return deployment{t: t, env: env, bucket: bucket}
}

func (d deployment) schedule(options ...client.ScheduleOption) client.Receipt {
	d.t.Helper()
	receipt, err := d.env.Client.Schedule(d.t.Context(), subject, nil, options...)
	must(d.t, err)
	return receipt
}

// put takes the results of BlockKey or TagBlockKey, and puts that key.
func (d deployment) put(key string, err error) {
	d.t.Helper()
	must(d.t, err)
	_, err = d.bucket.Put(d.t.Context(), key, []byte("any value"))
	must(d.t, err)
}

func (d deployment) expectState(id string, want client.State) {
	d.t.Helper()
	message, err := d.env.Client.Get(d.t.Context(), subject, id)
	must(d.t, err)
	if message.State != want {
		d.t.Errorf("message %q is %s, want %s", id, message.State, want)
	}
}

// expectRecord waits for the cancel record under RecordKey(subject, id), and checks it.
func (d deployment) expectRecord(id, result, by string) cancel.Record {
	d.t.Helper()
	key, err := cancel.RecordKey(subject, id)
	must(d.t, err)
	ctx, stop := context.WithTimeout(d.t.Context(), 30*time.Second)
	defer stop()
	watcher, err := d.bucket.Watch(ctx, key)
	must(d.t, err)

	for entry := range watcher.Updates() {
		if entry == nil {
			continue // This only marks the end of the initial values.
		}
		record, err := cancel.DecodeRecord(entry.Value())
		must(d.t, err)
		got := fmt.Sprintf("%s %s %s %s", record.Subject, record.ID, record.Result, record.By)
		want := fmt.Sprintf("%s %s %s %s", subject, strings.TrimSpace(id), result, by)
		if got != want || record.Time.IsZero() {
			d.t.Errorf("key %s has %+v, want %s", key, record, want)
		}
		return record
	}
	d.t.Fatalf("the sidecar wrote nothing under the key %s", key)
	return cancel.Record{}
}

func TestTheSidecarObeysTheKeyOfAnID(t *testing.T) {
	d := start(t)
	ids := []string{"order-42", "user.7", "tenant/42", "a b", "é=2E", "*", ">", " padded ", strings.Repeat("é", 128)}
	for _, id := range ids {
		d.schedule(client.In(time.Hour), client.ID(id))
		d.put(cancel.BlockKey(subject, id))
	}
	// The escaped spelling of a blocked ID is a different ID, and so is the same ID on another
	// subject.
	d.schedule(client.In(time.Hour), client.ID("user=2E7"))
	d.put(cancel.BlockKey("orders.other", "user=2E7"))
	d.env.Advance(time.Hour)

	for _, id := range ids {
		d.expectState(id, client.StateCancelled)
		d.expectRecord(id, "cancelled", "block")
	}
	d.expectState("user=2E7", client.StateDelivered)
}

func TestTheSidecarObeysTheKeyOfADefaultID(t *testing.T) {
	d := start(t)
	unnamed := d.schedule(client.In(time.Hour))
	named := d.schedule(client.In(time.Hour), client.ID("named"))
	d.put(cancel.BlockKey(subject, unnamed.ID))
	d.put(cancel.BlockKey(subject, fmt.Sprint("#", named.Seq)))
	d.env.Advance(time.Hour)

	d.expectRecord(unnamed.ID, "cancelled", "block")
	d.expectRecord("named", "cancelled", "block")
}

func TestTheSidecarObeysTheKeyOfATag(t *testing.T) {
	d := start(t)
	tags := []string{"red", "user.7", "tenant/42", "#1", " padded "}
	for i, tag := range tags {
		d.schedule(client.In(time.Hour), client.ID(fmt.Sprint(i)), client.Tags("other", tag))
		d.put(cancel.TagBlockKey(tag))
	}
	d.schedule(client.In(time.Hour), client.ID("free"), client.Tags("other", "user"))
	d.env.Advance(time.Hour)

	for i := range tags {
		d.expectState(fmt.Sprint(i), client.StateCancelled)
	}
	d.expectState("free", client.StateDelivered)
}

func TestTheSidecarObeysTheKeysOfASeriesAndOfARun(t *testing.T) {
	d := start(t)
	first := d.env.Now().Add(time.Hour).Truncate(time.Second)
	second := first.Add(time.Hour)
	d.schedule(client.At(first), client.Every(time.Hour), client.ID("all"))
	d.schedule(client.At(first), client.Every(time.Hour), client.ID("one"))
	d.put(cancel.BlockKey(subject, "all"))
	d.put(cancel.BlockKey(subject, client.RunID("one", first)))
	d.env.Advance(2 * time.Hour)

	d.expectRecord(client.RunID("all", first), "cancelled", "block")
	d.expectRecord(client.RunID("all", second), "cancelled", "block")
	d.expectRecord(client.RunID("one", first), "cancelled", "block")
	d.expectState(client.RunID("one", second), client.StateDelivered)
}

func TestTheSidecarWritesEachResultUnderTheRecordKey(t *testing.T) {
	d := start(t)
	pending := d.schedule(client.In(2*time.Hour), client.ID("pending.1"))
	d.schedule(client.In(2*time.Hour), client.ID("tagged.1"), client.Tags("red"))
	d.schedule(client.In(time.Hour), client.ID("delivered.1"))
	d.env.Advance(time.Hour)
	for _, id := range []string{"pending.1", "delivered.1", "#unknown"} {
		must(t, d.env.Client.PublishCancel(t.Context(), subject, id))
	}
	_, err := d.env.Client.CancelTag(t.Context(), subject, "red")
	must(t, err)

	record := d.expectRecord("pending.1", "cancelled", "id")
	if record.Seq != pending.Seq {
		t.Errorf("the cancel record has the sequence %d, want %d", record.Seq, pending.Seq)
	}
	d.expectRecord("tagged.1", "cancelled", "tag")
	d.expectRecord("delivered.1", "too_late", "id")
	d.expectRecord("#unknown", "not_found", "id")
}

func TestAKeyThatCouldMatchNothingIsRefused(t *testing.T) {
	expect := func(value, fix string) func(string, error) {
		return func(key string, err error) {
			t.Helper()
			if key != "" || err == nil || !strings.Contains(err.Error(), value) || !strings.Contains(err.Error(), fix) {
				t.Errorf("got %q and %v, want an error with %s and %q", key, err, value, fix)
			}
		}
	}
	for _, build := range []func(subject, id string) (string, error){cancel.BlockKey, cancel.RecordKey} {
		expect(`""`, "such as orders.timeout")(build("", "a"))
		expect(`"orders.*"`, "no wildcard")(build("orders.*", "a"))
		expect(`"orders..a"`, "empty token")(build("orders..a", "a"))
		expect("513 bytes", "at most 512")(build(strings.Repeat("a", 513), "a"))
		expect(`ID " "`, "give the ID")(build("orders.a", " "))
		expect("257 bytes", "at most 256")(build("orders.a", strings.Repeat("a", 257)))
		expect(`"a\nb"`, "on one line")(build("orders.a", "a\nb"))
		expect(`"\xff"`, "UTF-8")(build("orders.a", "\xff"))
	}
	for _, id := range []string{"#", "#order", "#0", "#012", "#-1"} {
		expect(`"`+id+`"`, "such as #12")(cancel.BlockKey("orders.a", id))
	}
	expect(`tag ""`, "give the tag")(cancel.TagBlockKey(""))
	expect(`"a,b"`, "one key for each tag")(cancel.TagBlockKey("a,b"))
}

func TestAValueThatIsNotACancelRecordIsRefused(t *testing.T) {
	for value, want := range map[string]string{
		``:                                   "mark a key as deleted",
		`yes`:                                `"yes" is not a cancel record`,
		`1798531200000000000`:                "a key that RecordKey returned",
		`null`:                               "needs a format and a result",
		`{"format":1,"host":"a"}`:            "needs a format and a result",
		`{"result":"cancelled"}`:             "needs a format and a result",
		`{"format":2,"result":"cancelled"}`:  "format 2, and this delayer reads up to 1; upgrade",
		`{"format":2,"seq":"a new meaning"}`: "format 2, and this delayer reads up to 1; upgrade",
	} {
		record, err := cancel.DecodeRecord([]byte(value))
		if err == nil || !strings.Contains(err.Error(), want) || record != (cancel.Record{}) {
			t.Errorf("%s: got %+v and %v, want an error with %q", value, record, err, want)
		}
	}
}

func TestACancelRecordMayGainFields(t *testing.T) {
	record, err := cancel.DecodeRecord([]byte(`{"format":1,"id":"a","result":"cancelled","added":true}`))
	if err != nil || record.ID != "a" {
		t.Errorf("got %+v and %v", record, err)
	}
}
