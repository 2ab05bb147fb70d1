package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/cancel"
	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/assignment"
	"github.com/nats-delayer/delayer/internal/wire/source"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// fixtureAt returns the absolute path of a file in testdata. Under -write-fixture, it first writes
// a missing file with what content returns.
func fixtureAt(t *testing.T, name string, content func(*rig.Rig) []byte) string {
	path := rig.Must(filepath.Abs(filepath.Join("testdata", name)))(t)
	writeIfMissing(t, path, content)
	return path
}

// decodeStrictly decodes a stored JSON value, and requires that T has a field for each of its keys.
func decodeStrictly[T any](t *testing.T, value string) (read T) {
	t.Helper()
	decoder := json.NewDecoder(strings.NewReader(value))
	decoder.DisallowUnknownFields()
	rig.Must(0, decoder.Decode(&read))(t)
	return read
}

// keyUnder returns a key of values that has the prefix, and requires that there is one.
func keyUnder(t *testing.T, values map[string]string, prefix string) string {
	t.Helper()
	keys := slices.Collect(maps.Keys(values))
	i := slices.IndexFunc(keys, func(key string) bool { return strings.HasPrefix(key, prefix) })
	rig.Equal(t, "whether the fixture has "+prefix, i >= 0, true)
	return keys[i]
}

func TestBucketsOfTheFirstFormatsOpenWhole(t *testing.T) {
	r := bare(t)
	values := restoreStreams(r, fixtureAt(t, "buckets-1.json", makeBuckets))
	const record = "$KV.DELAYER_CANCEL.cancelled.order=2F42.a.b"
	rig.Equal(t, "the cancel record's ID", decodeStrictly[cancel.Record](t, values[record]).ID, "order/42")
	heartbeat := decodeStrictly[assignment.Heartbeat](t, values[keyUnder(t, values, "$KV.DELAYER_CONTROL.member.")])
	rig.Equal(t, "the heartbeat's host", heartbeat.Host, "old-host")
	decodeStrictly[assignment.Plan](t, values["$KV.DELAYER_CONTROL.assignment"])

	r.DeleteLeases()
	r.Sidecar(sidecar.Config{Partitions: 2})
	rig.Contains(t, r.CLI(0, "assign", "show"), "modulo")
	inbox := r.Listen("a")
	r.Publish("a", "blocked by its ID", now, "Delayer-Id:b/1")
	r.Publish("a", "blocked by its tag", now, "Delayer-Tags:red")
	r.Publish("a", "free", now)
	got := inbox.Next()
	rig.Equal(t, "what passed the blocks and the processors", string(got.Data)+" "+got.Header.Get("Region"), "free eu")
	r.CLI(0, "processors", "rollback")
	r.Publish("a", "", now)
	rig.Equal(t, "the region after a rollback", inbox.Next().Header.Get("Region"), "us")

	mark := keyUnder(t, values, "$KV.DELAYER_CANCEL.recorded.")
	r.Eventually("the same keys are written, and the recorded position advances", func() bool {
		cancelOne(r)
		number := func(text string) int64 { return rig.Must(strconv.ParseInt(text, 10, 64))(t) }
		stored := func(key string) string { return string(r.Last("KV_DELAYER_CANCEL", key).Data) }
		return stored(record) != values[record] && number(stored(mark)) > number(values[mark])
	})
}

func TestDeadLettersOfTheFirstFormatOpenWhole(t *testing.T) {
	r := bare(t)
	restoreStreams(r, fixtureAt(t, "dead-1.json", makeDeadLetters))
	r.Sidecar(sidecar.Config{})
	var shown string
	for seq := range 3 {
		shown += r.CLI(0, "dead", "show", strconv.Itoa(seq+1), "--json")
	}
	rig.Contains(t, strings.Join(strings.Fields(shown), ""),
		`"subject":"plain"`, `"bad_duration"`, `"Mine":["1"]`, `"Nats-Msg-Id":["m"]`, `"body":"one"`,
		`"subject":"packed"`, `"M":["x","x"`, `"body":"two"`, `"subject":"a.*"`, `"bad_target"`, `"body":"three"`)
}

func TestAGroupOfTheFirstFormatKeepsWorking(t *testing.T) {
	r := bare(t)
	r.Stream(groupJobs)
	values := restoreStreams(r, fixtureAt(t, "groups-1.json", makeGroups))
	lease := keyUnder(t, values, "$KV.DELAYER_GROUPS.billing.member.")
	decodeStrictly[assignment.Heartbeat](t, values[lease])
	decodeStrictly[assignment.Plan](t, values["$KV.DELAYER_GROUPS.billing.assignment"])
	groups := rig.Must(r.JS.KeyValue(r.Ctx(), "DELAYER_GROUPS"))(t)
	rig.Must(0, groups.Delete(r.Ctx(), strings.TrimPrefix(lease, "$KV.DELAYER_GROUPS.")))(t)
	rig.Must(r.JS.Publish(r.Ctx(), "jobs.2.a", []byte("hello")))(t)
	// The command names neither the subject nor the partitions, so it must read them from the bucket.
	rig.Contains(t, r.CLI(0, "consume", "JOBS", "--group", "billing", "--count", "1"), "[2] #1 jobs.2.a")
	rig.Must(r.JS.Consumer(r.Ctx(), groupJobs.Name, "billing-2"))(t)
}

func TestSourcesOfTheFirstFormatKeepWorking(t *testing.T) {
	r := bare(t)
	withEvents(t, r)
	restoreStreams(r, fixtureAt(t, "sources-1.json", makeSources))
	r.Sidecar(sidecar.Config{})
	rig.Equal(t, "the sources", fmt.Sprint(r.Status().Sources),
		fmt.Sprint([]api.Source{{Stream: "EVENTS", Filter: "later.>", Target: "due.>"}}))
	want := sidecar.Source{Stream: "EVENTS", Filter: "later.>", Target: "due.>", Delay: time.Hour, IDHeader: "Order", FromFirst: true}
	stored := decodeStrictly[[]source.Source](t, r.Open(rig.Log).CachedInfo().Config.Metadata["delayer.sources"])
	rig.Equal(t, "the stored source", sidecar.Source(stored[0]), want)
}

func TestAnExportOfTheFirstFormatIsImportedWhole(t *testing.T) {
	r, _ := running(t)
	rig.Contains(t, r.CLI(0, "import", fixtureAt(t, "export-1.jsonl", makeExport)), "imported 3 ")
	text := r.Get("a", "text")
	rig.Equal(t, "the due time and the tags", fmt.Sprint(text.Due.UTC().Year(), text.Tags), "2110 [red blue]")
	rig.Contains(t, r.CLI(0, "get", "a", "series", "--json"), `"0 9 * * *"`, `"Europe/Berlin"`, `"skip"`, `"2120-01-01T`, `"left": 7`)
	inbox := r.Listen("a")
	for id, want := range map[string]string{"text": "text [1 2]", "bytes": "\xff\x00 [\xff]"} {
		rig.Must(r.Client.Move(r.Ctx(), "a", id, client.In(0)))(t)
		got := inbox.Next()
		rig.Equal(t, "the body and the headers", fmt.Sprint(string(got.Data), " ", got.Header["Mine"]), want)
	}
}

func TestAConfigFileOfTheFirstFormatIsTakenWhole(t *testing.T) {
	r := bare(t)
	withEvents(t, r)
	r.Serve("--config", rig.Must(filepath.Abs("testdata/config-1.yaml"))(t)).AwaitLog("msg=dispatching")
	settings := rig.Must(api.Call[api.SettingsReply](r.Ctx(), r.Conn, "old.api.settings", struct{}{}))(t)
	rig.Equal(t, "the settings",
		fmt.Sprintln(settings.Prefix, len(settings.Subjects), len(settings.AllowTargets), len(settings.Sources),
			settings.Partitions, settings.History, settings.RetryFor, settings.TrimAfter, settings.IndexLimit),
		"wait 2 2 2 4 2h0m0s 3h0m0s 4m0s 67108864\n")
	inbox := r.Listen("orders.new")
	emit(r, "wait.orders.old", `{"env":"test"}`, now)
	emit(r, "wait.orders.old", `{"env":"live"}`, now, "Secret:x")
	got := inbox.Next()
	rig.Equal(t, "what the processors made",
		fmt.Sprintln(string(got.Data), got.Header["Region"], got.Header["Was"], got.Header["Secret"]),
		`{"env":"live"} [eu] [orders.old] []`+"\n")
}

func TestEachStreamAndBucketOfANewerFormatIsRefusedByNameAndLeftUntouched(t *testing.T) {
	r, first := running(t)
	first.Stop()
	r.Stream(groupJobs)
	restoreStreams(r, "testdata/groups-1.json")
	for _, name := range []string{
		rig.Log, rig.Pages, rig.Index, "DELAYER_DEAD", "KV_DELAYER_CANCEL", "KV_DELAYER_CONTROL", "KV_DELAYER_GROUPS",
	} {
		setFormat := func(format string) {
			r.Edit(name, func(c *natsjs.StreamConfig) { c.Metadata = map[string]string{"delayer.format": format} })
		}
		setFormat("3")
		before := r.State(name).LastSeq
		var refusal string
		if name == "KV_DELAYER_GROUPS" {
			refusal = r.CLI(1, "consume", "JOBS", "--group", "billing")
		} else {
			refusal = failureOf(r, sidecar.Config{})
		}
		rig.Contains(t, refusal, name+" has format 3", "upgrade delayer")
		rig.Equal(t, "the last sequence of "+name, r.State(name).LastSeq, before)
		setFormat("1")
	}
}
