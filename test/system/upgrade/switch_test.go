package upgrade

import (
	"encoding/json"
	"os"
	"regexp"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// These tests are about the moment at which a deployment moves to format level 2, and about what the
// released version can still do after it.

const (
	controlStream = "KV_DELAYER_CONTROL"
	controlRoot   = "$KV.DELAYER_CONTROL."
)

var ownStreams = []string{rig.Log, rig.Pages, rig.Index, "DELAYER_DEAD", "KV_DELAYER_CANCEL", controlStream}

// requireLevelOne requires that nothing of level 2 has been written.
func requireLevelOne(r *rig.Rig) {
	t := r.T
	t.Helper()
	var plan struct{ Format int }
	rig.Must(0, json.Unmarshal(r.Last(controlStream, controlRoot+"assignment").Data, &plan))(t)
	rig.Equal(t, "the assignment's format", plan.Format, 1)
	for _, key := range []string{"level", "settings"} {
		rig.Equal(t, "the number of keys called "+key, len(r.Subjects(controlStream, controlRoot+key)), 0)
	}
	rig.Equal(t, "the start of the last record", string(r.Last(rig.Log, "_DELAYER.*.rec").Data[:5]), "DLYR\x01")
	rig.Equal(t, "the start of the last manifest", string(r.Last(rig.Index, "_DELAYER.*.manifest").Data[:5]), "DLYM\x01")
	requireStreamFormat(r, "1")
}

func requireStreamFormat(r *rig.Rig, want string) {
	r.T.Helper()
	for _, name := range ownStreams {
		rig.Equal(r.T, "the format of "+name, r.Open(name).CachedInfo().Config.Metadata["delayer.format"], want)
	}
}

var newerFormat = regexp.MustCompile(`(format|version) 2, and this delayer reads up to 1; upgrade`)

// requireStopsByName requires that an instance of the released version exits, and names the newer format.
func requireStopsByName(in instance) {
	t := in.rig.T
	t.Helper()
	rig.Equal(t, "the released version's exit status", in.process.Exit(), 1)
	if !newerFormat.MatchString(in.process.String()) {
		t.Fatalf("the released version did not name the format:\n%s", in.process.String())
	}
}

func awaitLevelTwo(r *rig.Rig) {
	r.T.Helper()
	r.AwaitStatus("the format level is 2, with no problem", func(status api.StatusReply) bool {
		return status.FormatLevel == 2 && len(status.Problems) == 0
	})
}

// upgradeOne starts a released instance with the arguments, and replaces it with a current one.
func upgradeOne(r *rig.Rig, args ...string) instance {
	old := released.serve(r, args...)
	old.awaitReady()
	old.stop()
	upgraded := current.serve(r)
	awaitLevelTwo(r)
	return upgraded
}

func TestAWaitingInstanceChangesNothingButItsLease(t *testing.T) {
	t.Parallel()
	r := rig.New(t, nil)
	r.Stream(orders)
	old := released.serve(r, "--trim-after", "1h")
	old.awaitReady()
	logBefore := r.State(rig.Log).LastSeq

	waiting := current.serve(r, "--history", "5m", "--source", "ORDERS:orders.placed=late.placed delay=1h",
		"--config", writeFile(t, "processors: [{name: none, filter: 'false'}]"))
	waiting.awaitReady()
	waiting.process.AwaitLog("waiting for the older instances to stop")
	rig.Contains(t, current.run(r, "doctor"), "upgraded instances wait", "0 faults")
	// An operator's command leaves the assignment to the released instances too.
	current.run(r, "assign", "scale", "2")
	requireLevelOne(r)
	rig.Equal(t, "the log's last sequence", r.State(rig.Log).LastSeq, logBefore)
	rig.Equal(t, "the number of versions of the processors", len(r.Subjects(controlStream, controlRoot+"processors.*")), 0)

	// An upgrade can be abandoned for as long as one released instance is left.
	waiting.stop()
	rig.Equal(t, "the number of instances", len(r.Status().Instances), 1)
	old.stop()
	released.serve(r).awaitReady()
}

func TestAMistakeInTheFlagsShowsBeforeTheLastReleasedInstanceStops(t *testing.T) {
	t.Parallel()
	r := rig.New(t, nil)
	released.serve(r).awaitReady()
	mistaken := current.serve(r, "--partitions", "4")
	rig.Equal(t, "the exit status", mistaken.process.Exit(), 1)
	rig.Contains(t, mistaken.process.String(), "16 partitions")
	requireLevelOne(r)
}

func TestEntriesAreReadByTheLevelAtTheirPlaceInTheLog(t *testing.T) {
	t.Parallel()
	r := rig.New(t, nil)
	old := released.serve(r)
	old.awaitReady()
	old.stop()
	// No sidecar reads this entry before the upgrade, but a claim of level 1 is in force where it is.
	r.Publish("a", "", inHour, "Delayer-Id:before", "Delayer-Delivery:reply")
	current.serve(r).awaitReady()
	r.Publish("a", "", inHour, "Delayer-Id:after", "Delayer-Delivery:reply")
	r.AwaitState("a", "before", client.StateDead)
	r.AwaitState("a", "after", client.StatePending)
	requireStreamFormat(r, "2")
}

func TestALogWhoseCheckpointsAreLostIsReplayedAtItsFirstLevel(t *testing.T) {
	t.Parallel()
	r := rig.New(t, nil)
	// The log is made again with the config that the released version gave it, to get an entry before any claim.
	old := released.serve(r, "--trim-after", "1h")
	old.awaitReady()
	old.stop()
	rig.Must(0, r.JS.DeleteStream(r.Ctx(), rig.Index))(t)
	rig.Must(0, r.JS.DeleteStream(r.Ctx(), rig.Pages))(t)
	config := r.Open(rig.Log).CachedInfo().Config
	rig.Must(0, r.JS.DeleteStream(r.Ctx(), rig.Log))(t)
	r.Stream(config)
	r.Publish("a", "", inHour, "Delayer-Id:first", "Delayer-Delivery:reply")
	old = released.serve(r, "--trim-after", "1h")
	old.awaitReady()
	r.AwaitState("a", "first", client.StateDead)
	old.stop()

	rig.Must(0, r.JS.DeleteStream(r.Ctx(), rig.Index))(t)
	current.serve(r).awaitReady()
	rig.Equal(t, "the state", r.Get("a", "first").State, client.StateDead)
}

func TestARequestDuringTheSwitchWaitsForIt(t *testing.T) {
	t.Parallel()
	r := rig.New(t, nil)
	old := released.serve(r)
	old.awaitReady()
	current.serve(r).awaitReady()
	r.Publish("a", "", inHour, "Delayer-Id:x")
	// The released instance cannot finish its draining until this delivery is acknowledged.
	silent := r.Listen("silent")
	r.Publish("silent", "", now, "Delayer-Delivery:stream")
	delivery := silent.Next()

	old.process.Signal(syscall.SIGTERM)
	r.Eventually("only the waiting instance takes requests", func() bool {
		options := &server.SubszOptions{Subscriptions: true, Test: "delayer.api.cancel.a"}
		subs := rig.Must(r.Server.Subsz(options))(t).Subs
		return len(subs) == 1 && subs[0].Subject == "delayer.api.>"
	})
	requireLevelOne(r)
	replies := r.Listen("replies")
	rig.Must(0, r.Conn.PublishMsg(&nats.Msg{Subject: "delayer.api.cancel.a", Reply: "replies", Data: []byte(`{"id":"x"}`)}))(t)
	rig.Must(0, delivery.Respond([]byte(`{"stream":"SILENT","seq":1}`)))(t)
	rig.Contains(t, string(replies.Next().Data), `"result":"cancelled"`)
}

func TestAReleasedInstanceThatThawsAfterTheSwitchStops(t *testing.T) {
	t.Parallel()
	r := rig.New(t, nil)
	r.Stream(orders)
	old := released.serve(r)
	old.awaitReady()
	current.serve(r).awaitReady()
	// The released instance freezes as the owner of these messages, and finds them overdue when it thaws.
	for _, id := range []string{"cancelled", "delivered"} {
		r.Publish("orders.a", id, "Delayer-In:2s", "Delayer-Id:"+id)
		r.AwaitState("orders.a", id, client.StatePending)
	}
	old.process.Signal(syscall.SIGSTOP)
	r.Publish("orders.a", "", "Delayer-Cancel:cancelled")
	r.Eventually("the current instance has delivered", func() bool { return r.State(orders.Name).Msgs > 0 })

	old.process.Signal(syscall.SIGCONT)
	requireStopsByName(old)
	awaitLevelTwo(r)
	r.AwaitEmpty()
	rig.Equal(t, "the number of deliveries", r.State(orders.Name).Msgs, 1)
	rig.Equal(t, "a cancel", r.Cancel("orders.a", "cancelled"), client.Cancelled)
	rig.Equal(t, "a cancel", r.Cancel("orders.a", "delivered"), client.TooLate)
}

// If the sidecar's login may not mark the streams, a released instance gets further before it stops.
func TestWhatAReleasedInstanceWritesBeforeItStopsIsIgnored(t *testing.T) {
	t.Parallel()
	r := rig.New(t, nil)
	r.Stream(orders)
	const source = "ORDERS:orders.placed=late.placed id-header=Order delay="
	upgraded := upgradeOne(r, "--source", source+"1h")
	for _, name := range ownStreams {
		r.Edit(name, func(config *natsjs.StreamConfig) { config.Metadata["delayer.format"] = "1" })
	}

	logBefore := r.State(rig.Log).LastSeq
	requireStopsByName(released.serve(r, "--source", source+"1ms",
		"--config", writeFile(t, "processors: [{name: none, filter: 'false'}]")))
	rig.Equal(t, "whether it wrote its sources", r.State(rig.Log).LastSeq > logBefore, true)
	rig.Contains(t, string(r.Last(controlStream, controlRoot+"processors.1").Data), `"format":1`)
	lease := []byte(`{"format":1,"id":"old","host":"elsewhere","version":"0.1.0"}`)
	rig.Must(r.JS.Publish(r.Ctx(), controlRoot+"member.old", lease))(t)

	rig.Must(r.JS.PublishMsg(r.Ctx(), rig.Msg("orders.placed", "", "Order:7")))(t)
	sourced := r.AwaitState("late.placed", "7", client.StatePending)
	rig.Equal(t, "whether the source keeps its delay", time.Until(sourced.Due) > time.Minute, true)
	inbox := r.Listen("a")
	r.Publish("a", "not filtered", now)
	inbox.Expect("not filtered")
	rig.Equal(t, "the number of instances", len(r.Status().Instances), 1)

	// A running sidecar clears any note on why one stopped, so this note is left while none runs.
	upgraded.stop()
	requireStopsByName(released.serve(r))
	rig.Contains(t, string(r.Last(controlStream, controlRoot+"stopped").Data), "reads up to 1; upgrade")
	status := rig.Run(t, current.command(r, "status"))
	if status.Exit != 1 || newerFormat.MatchString(status.Err) {
		t.Fatalf("status gives the released instance's note as the reason: %+v", status)
	}
	current.serve(r).awaitReady()
	r.Publish("a", "still not filtered", now)
	inbox.Expect("still not filtered")
}

func TestALoginThatMayNotUpdateStreamsCanUpgrade(t *testing.T) {
	t.Parallel()
	r := rig.New(t, func(options *server.Options) {
		deny := &server.Permissions{Publish: &server.SubjectPermission{Deny: []string{"$JS.API.STREAM.UPDATE.>"}}}
		options.Users = []*server.User{{Username: "sidecar", Password: "secret", Permissions: deny}}
		options.NoAuthUser = "sidecar"
	})
	old := released.serve(r)
	old.awaitReady()
	old.process.Signal(os.Kill)
	current.serve(r)
	awaitLevelTwo(r)
	requireStreamFormat(r, "1")
	requireStopsByName(released.serve(r))
}

func TestReleasedCommandsWorkAtLevelTwo(t *testing.T) {
	t.Parallel()
	r := rig.New(t, nil)
	upgradeOne(r)
	r.Publish("a", "", "Delayer-In:900")
	r.Eventually("there is a dead letter", func() bool { return r.State("DELAYER_DEAD").Msgs == 1 })
	for _, command := range [][]string{
		{"pub", "a", "body", "--in", "1h", "--id", "x"},
		{"get", "a", "x"},
		{"move", "a", "x", "--in", "2h"},
		{"pause", "a"},
		{"resume", "a"},
		{"status"},
		{"dead", "ls"},
		{"dead", "retry", "1", "--in", "1h"},
		{"cancel", "a", "x"},
	} {
		released.run(r, command...)
	}
	for _, command := range [][]string{{"assign", "show"}, {"doctor"}} {
		result := rig.Run(t, released.command(r, command...))
		rig.Contains(t, result.Out+result.Err, "has format 2, and this delayer reads up to 1", "upgrade")
	}
}

func TestBothVersionsShareAConsumerGroup(t *testing.T) {
	t.Parallel()
	r := rig.New(t, nil)
	r.Stream(natsjs.StreamConfig{
		Name:             "WORK",
		Subjects:         []string{"work.*"},
		SubjectTransform: &natsjs.SubjectTransformConfig{Source: "work.*", Destination: "work.{{partition(4,1)}}.{{wildcard(1)}}"},
	})
	rig.Spawn(t, current.command(r, "consume", "WORK", "--group", "g"))
	r.Fleet("g").AwaitPartitionCounts(4)
	rig.Spawn(t, released.command(r, "consume", "WORK", "--group", "g"))
	r.Fleet("g").AwaitPartitionCounts(2, 2)
}
