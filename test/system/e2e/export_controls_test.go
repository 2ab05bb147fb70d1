package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/cancel"
	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/transfer"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// importReport has the fields of "delayer import --json" that concern controls.
type importReport struct {
	Imported      int
	Controls      transfer.ControlCounts
	InForce       transfer.ControlCounts `json:"controls_in_force"`
	Ended         transfer.ControlCounts `json:"controls_ended"`
	Processors    string
	Paused        []string
	PausesLeftOut []string `json:"pauses_left_out"`
}

func importAndReport(r *rig.Rig, input string, args ...string) (report importReport) {
	r.T.Helper()
	result := cliWithInput(r, 0, input, append([]string{"import", "--json"}, args...)...)
	rig.Must(0, json.Unmarshal([]byte(result.Out), &report))(r.T)
	return report
}

// controlsIn returns the lines of an export's controls, decoded.
func controlsIn(t *testing.T, export string) []api.Control {
	t.Helper()
	var controls []api.Control
	for line := range strings.Lines(export) {
		var control api.Control
		rig.Must(0, json.Unmarshal([]byte(line), &control))(t)
		if control != (api.Control{}) {
			controls = append(controls, control)
		}
	}
	return controls
}

// controlNames names an export's controls, sorted and joined by commas.
func controlNames(t *testing.T, export string) string {
	t.Helper()
	var names []string
	for _, c := range controlsIn(t, export) {
		switch hold := c.AnyHold(); {
		case c.Processors != nil:
			names = append(names, "processors")
		case c.Pause != nil:
			names = append(names, "pause "+c.Pause.Subject)
		case c.Block != nil:
			names = append(names, c.Block.Key)
		default:
			names = append(names, hold.ID+hold.Tag+" on "+hold.Subject)
		}
	}
	slices.Sort(names)
	return strings.Join(names, ", ")
}

// putBlockKey puts a key as "nats kv put" does. A ttl of "" never expires.
func putBlockKey(r *rig.Rig, key, ttl string) {
	r.T.Helper()
	msg := rig.Msg("$KV.DELAYER_CANCEL."+key, "why")
	if ttl != "" {
		msg.Header = nats.Header{"Nats-TTL": {ttl}}
	}
	rig.Must(r.JS.PublishMsg(r.Ctx(), msg))(r.T)
}

// The series that withEveryControl publishes has a run on each of these days.
const (
	firstOfMonth = "Delayer-Cron:0 0 1 * *"
	fromJanuary  = "Delayer-At:2109-12-31T00:00:00Z"
	januaryRun   = "monthly@2110-01-01T00:00:00Z"
	februaryRun  = "monthly@2110-02-01T00:00:00Z"
	marchRun     = "monthly@2110-03-01T00:00:00Z"
	aprilRun     = "monthly@2110-04-01T00:00:00Z"
)

// everyControl counts what withEveryControl adds, besides its pause.
var everyControl = transfer.ControlCounts{Processors: 1, Blocks: 5, Holds: 3, SkippedRuns: 1, SentRuns: 1}

// withEveryControl gives a deployment each kind of control, and overdue messages on the paused subject
// "a". The original would deliver only "spared" and "last".
func withEveryControl(r *rig.Rig) {
	t := r.T
	apply(r, `name: wanted, filter: 'id != "filtered"'`)
	runs := r.Listen("runs")
	r.Publish("runs", "run", "Delayer-Id:monthly", firstOfMonth, fromJanuary)
	r.Publish("runs", "", "Delayer-Move:monthly", now)
	runs.Expect("run")
	r.AwaitState("runs", januaryRun, client.StateDelivered)
	r.Cancel("runs", marchRun)

	r.CLI(0, "pause", "a")
	r.Publish("a", "by tag", now, "Delayer-Tags:user.7")
	putBlockKey(r, "block.tag.user.7", "")
	r.Publish("a", "by ID", now, "Delayer-Id:order/42")
	putBlockKey(r, rig.Must(cancel.BlockKey("a", "order/42"))(t), "800000h")
	putBlockKey(r, "block.tag.later", "")
	for _, seq := range []uint64{r.Publish("a", "by default ID", now), r.Publish("a", "named", now, "Delayer-Id:named")} {
		putBlockKey(r, rig.Must(cancel.BlockKey("a", fmt.Sprint("#", seq)))(t), "")
	}
	// These would stop other messages in another deployment.
	for seq := range 40 {
		putBlockKey(r, rig.Must(cancel.BlockKey("runs.none", fmt.Sprint("#", seq+1)))(t), "")
	}
	r.Publish("a", "", "Delayer-Cancel:#99", "Delayer-Hold:1h")

	const longHold = "Delayer-Hold:800000h"
	r.Publish("a", "filtered", now, "Delayer-Id:filtered")
	r.Publish("a", "spared", now, "Delayer-Id:held", "Delayer-Cancel:held", longHold)
	r.Publish("a", "", "Delayer-Cancel-Tag:here", longHold)
	r.CLI(3, "cancel", "--tag", "everywhere", "--hold", "800000h")
	r.Publish("a", "last", now, "Delayer-Id:last")
}

// expectEveryControl checks a deployment that has imported what withEveryControl made. inbox has
// listened to "a" since before the import.
func expectEveryControl(r *rig.Rig, inbox *rig.Inbox) {
	t := r.T
	t.Helper()
	inbox.Expect("spared", "last")
	r.Publish("a", "held by ID", now, "Delayer-Id:held")
	r.Publish("a", "held by tag", now, "Delayer-Tags:here")
	r.Publish("a", "blocked later", now, "Delayer-Tags:later")
	r.Publish("a", "free", now)
	inbox.Expect("free")
	for i := range 12 {
		subject := "other." + strconv.Itoa(i)
		r.Publish(subject, "", inHour, "Delayer-Id:held", "Delayer-Tags:here")
		r.Publish(subject, "", inHour, "Delayer-Id:tagged", "Delayer-Tags:everywhere")
		rig.Equal(t, "a message beyond the holds on one subject", r.Get(subject, "held").State, client.StatePending)
		rig.Equal(t, "a message under the hold on all subjects", r.Get(subject, "tagged").State, client.StateCancelled)
	}

	// A program that publishes its series at each start must not get the first run a second time.
	r.Publish("runs", "run", "Delayer-Id:monthly", firstOfMonth, fromJanuary)
	runs := r.Listen("runs")
	for _, want := range []string{februaryRun, aprilRun} {
		r.Publish("runs", "", "Delayer-Move:monthly", now)
		rig.Equal(t, "the next run", runs.Next().Header.Get("Delayer-Id"), want)
		r.AwaitState("runs", want, client.StateDelivered)
	}
}

func exportWithEveryControl(r *rig.Rig) []byte {
	r.Sidecar(sidecar.Config{Partitions: 2})
	withEveryControl(r)
	return []byte(exportOf(r))
}

func TestAnImportDeliversOnlyWhatTheOriginalWould(t *testing.T) {
	old := bare(t)
	for range 2 {
		old.Sidecar(sidecar.Config{Partitions: 2})
	}
	old.AwaitPartitionCounts(1, 1)
	withEveryControl(old)
	exported := cliWithInput(old, 0, "", "export")
	rig.Contains(t, exported.Err, "with the processors, 1 pause, 5 blocks, 3 holds, 1 skipped run, 1 sent run")

	r := secondDeployment(t, sidecar.Config{Partitions: 5})
	r.Sidecar(sidecar.Config{})
	r.AwaitPartitionCounts(3, 2)
	inbox := r.Listen("a")
	dry := importAndReport(r, exported.Out, "--dry-run")
	rig.Equal(t, "the controls of a dry run", dry.Controls, everyControl)
	rig.Equal(t, "controls after it", controlNames(t, exportOf(r)), "")

	first := importAndReport(r, exported.Out)
	rig.Equal(t, "the report", fmt.Sprint(first), fmt.Sprint(dry))
	rig.Equal(t, "the pauses that were left out", fmt.Sprint(first.PausesLeftOut), "[a]")
	blocks := r.Last("KV_DELAYER_CANCEL", "$KV.DELAYER_CANCEL.block.>").Sequence
	second := importAndReport(r, exported.Out)
	rig.Equal(t, "added by a second import", second.Imported+second.Controls.Total(), 0)
	rig.Equal(t, "in force by then", second.InForce, everyControl)
	rig.Equal(t, "the last block", r.Last("KV_DELAYER_CANCEL", "$KV.DELAYER_CANCEL.block.>").Sequence, blocks)

	copied := controlsIn(t, exportOf(r))
	for _, original := range controlsIn(t, exported.Out) {
		isCopy := func(c api.Control) bool {
			if c.Block == nil || original.Block == nil {
				return string(rig.Must(json.Marshal(c))(t)) == string(rig.Must(json.Marshal(original))(t))
			}
			sameEnd := c.Block.Until.Sub(original.Block.Until).Abs() < time.Minute
			return c.Block.Key == original.Block.Key && c.Block.Value == original.Block.Value && sameEnd
		}
		if original.Pause == nil && !slices.ContainsFunc(copied, isCopy) {
			t.Errorf("the copy lacks %s", rig.Must(json.Marshal(original))(t))
		}
	}
	rig.Equal(t, "the number of controls", len(copied), everyControl.Total())
	expectEveryControl(r, inbox)
}

func TestAnExportOfTheSecondFormatIsImportedWhole(t *testing.T) {
	r, _ := running(t)
	inbox := r.Listen("a")
	rig.Contains(t, r.CLI(0, "import", fixtureAt(t, "export-2.jsonl", exportWithEveryControl)),
		"put in force: the processors, 5 blocks, 3 holds, 1 skipped run, 1 sent run",
		"left out 1 pause, which --pauses would apply: a")
	expectEveryControl(r, inbox)
}

func TestAnImportThatStopsAtAnyLineDeliversNothingThatItShouldNot(t *testing.T) {
	export := string(exportWithEveryControl(bare(t)))
	r := secondDeployment(t, sidecar.Config{Partitions: 3})
	inbox := r.Listen("a")

	proxy := r.Proxy()
	proxy.Drop(func(subject string) bool { return subject == "delayer.api.import-controls" })
	cmd := rig.Command(t, nil, "import", "-s", proxy.URL, "--timeout", "300ms")
	cmd.Stdin = strings.NewReader(export)
	rig.Equal(t, "the exit status if the controls are not confirmed", rig.Run(t, cmd).Exit, 1)
	published, _ := proxy.Used()
	rig.Equal(t, "whether messages were sent even so", slices.Contains(published, "delayer.api.import"), false)

	lines := slices.Collect(strings.Lines(export))
	for end := 1; end < len(lines); end++ {
		cliWithInput(r, 1, strings.Join(lines[:end], ""), "import")
	}
	cliWithInput(r, 0, export, "import")
	expectEveryControl(r, inbox)
}

func TestAnImportChangesOtherProcessorsOnlyWhenTold(t *testing.T) {
	old, _ := running(t)
	apply(old, stamping("exported"))
	putBlockKey(old, "block.tag.x", "")
	old.Publish("a", "", inHour, "Delayer-Id:x")
	export := exportOf(old)

	r := secondDeployment(t, sidecar.Config{Partitions: 1})
	apply(r, stamping("own"))
	for _, args := range [][]string{{"import"}, {"import", "--dry-run"}} {
		rig.Contains(t, cliWithInput(r, 1, export, args...).Err,
			"stopped at line 2", `"stamp" would be changed`, "--processors replace", "--processors keep")
	}
	after := exportOf(r)
	rig.Equal(t, "what it has after that", controlNames(t, after)+exportedIDs(t, after), "processors")

	kept := cliWithInput(r, 0, export, "import", "--processors", "keep")
	rig.Contains(t, kept.Out, "imported 1 message", "left out the export's processors")
	rig.Equal(t, "a dry run", importAndReport(r, export, "--processors", "replace", "--dry-run").Processors, "replaced")
	rig.Equal(t, "the stamp", stamp(r), "own")
	rig.Equal(t, "the report", importAndReport(r, export, "--processors", "replace").Processors, "replaced")
	rig.Equal(t, "the stamp", stamp(r), "exported")
	rig.Equal(t, "the report", importAndReport(r, export).Processors, "same")

	unknownKind := `{"processors":{"text":"processors: [{name: a, custom: {}}]"}}` + "\n" + `{"subject":"a","in":"1h"}`
	rig.Contains(t, cliWithInput(r, 1, unknownKind, "import", "--processors", "replace").Err, "do not run here")
	rig.Equal(t, "pending", r.Status().Pending, 1)
}

func TestAnImportAppliesPausesBeforeTheMessagesWhenAsked(t *testing.T) {
	old, _ := running(t)
	old.CLI(0, "pause", "mail.>")
	old.CLI(0, "pause", ">")
	old.Publish("mail.send", "mail", now, "Delayer-Id:mail")
	old.Publish("orders", "order", now)
	export := exportOf(old)

	r := secondDeployment(t, sidecar.Config{Name: "OTHER", Prefix: "later", Partitions: 2})
	r.Client = rig.Must(client.New(r.Conn, client.WithName("OTHER"), client.WithPrefix("later")))(t)
	orders := r.Listen("orders")
	dry := importAndReport(r, export, "--name", "OTHER", "--pauses", "--dry-run")
	rig.Equal(t, "a dry run's pauses", fmt.Sprint(dry.Paused, dry.Controls.Pauses), "[mail.> >] 2")
	rig.Equal(t, "pauses after it", controlNames(t, exportOf(r, "--name", "OTHER")), "")
	rig.Contains(t, cliWithInput(r, 0, export, "import", "--name", "OTHER", "--pauses").Out, "2 pauses", "mail.> >")
	rig.Equal(t, "in force", importAndReport(r, export, "--name", "OTHER", "--pauses").InForce.Pauses, 2)
	rig.Equal(t, "pauses", controlNames(t, exportOf(r, "--name", "OTHER")), "pause >, pause mail.>")
	r.CLI(0, "resume", ">", "--name", "OTHER")
	orders.Expect("order")
	rig.Equal(t, "the paused message", r.Get("mail.send", "mail").State, client.StatePending)
}

func TestAFilteredExportHasTheControlsThatConcernItsMessages(t *testing.T) {
	r, _ := running(t)
	apply(r, stamping("x"))
	r.CLI(0, "pause", "mail.>")
	r.CLI(0, "pause", "*.a")
	r.Publish("orders.a", "", inHour, "Delayer-Id:one", "Delayer-Tags:eu,gold")
	r.Publish("orders.a", "", inHour, "Delayer-Id:two", "Delayer-Tags:us")
	r.Publish("mail.b", "", "Delayer-Id:monthly", firstOfMonth, fromJanuary, "Delayer-Tags:eu")
	r.Cancel("mail.b", marchRun)
	for _, key := range []string{"tag.gold", "tag.us", "id.one.orders.a", "id.two.orders.a", "id.one.mail.b", "nothing"} {
		putBlockKey(r, "block."+key, "")
	}
	r.Publish("orders.b", "", "Delayer-Cancel-Tag:eu", "Delayer-Cancel:three", "Delayer-Hold:1h")
	r.CLI(3, "cancel", "--tag", "asia", "--hold", "1h")

	rig.Equal(t, "by subject", controlNames(t, exportOf(r, "--subject", "orders.>")),
		"asia on , block.id.one.orders.a, block.id.two.orders.a, block.tag.gold, block.tag.us, "+
			"eu on orders.b, pause *.a, processors, three on orders.b")
	byTag := exportOf(r, "--tag", "eu")
	rig.Equal(t, "by tag", controlNames(t, byTag),
		"block.id.one.orders.a, block.tag.gold, eu on orders.b, "+marchRun+" on mail.b, pause *.a, pause mail.>, processors")
	rig.Equal(t, "its messages", exportedIDs(t, byTag), "monthly one")
	rig.Equal(t, "whether they come last", strings.LastIndex(byTag, `"until"`) < strings.Index(byTag, `"due"`), true)
	rig.Equal(t, "by both", controlNames(t, exportOf(r, "--tag", "us", "--subject", "orders.a")),
		"block.id.two.orders.a, block.tag.us, pause *.a, processors")
}

func TestAnImportLeavesTheDeploymentsOwnDecisionsAlone(t *testing.T) {
	old, _ := running(t)
	old.Publish("a", "", "Delayer-Cancel:mine", "Delayer-Cancel-Tag:red", "Delayer-Hold:1h")
	old.Publish("a", "", inHour, "Delayer-Id:unwanted")
	old.Publish("runs", "", "Delayer-Id:monthly", firstOfMonth, fromJanuary)
	old.Cancel("runs", januaryRun)
	putBlockKey(old, "block.tag.longer", "1h")
	putBlockKey(old, "block.tag.lifted", "")
	export := exportOf(old)

	r := secondDeployment(t, sidecar.Config{Partitions: 2})
	r.Publish("a", "", inHour, "Delayer-Id:mine", "Delayer-Tags:red")
	r.Publish("a", "", "Delayer-Cancel:unwanted", "Delayer-Hold:1h")
	r.Publish("runs", "", "Delayer-Id:monthly", firstOfMonth, fromJanuary)
	putBlockKey(r, "block.tag.longer", "")
	rig.Equal(t, "in force already", importAndReport(r, export).InForce, transfer.ControlCounts{Blocks: 1})
	rig.Equal(t, "its own message", r.Get("a", "mine").State, client.StatePending)
	rig.Equal(t, "the message that its own hold covers", r.Get("a", "unwanted").State, client.StateCancelled)
	rig.Equal(t, "the next run of its series", r.Get("runs", "monthly").Due.UTC().Month(), time.February)

	rig.Must(0, r.Bucket().Delete(r.Ctx(), "block.tag.lifted"))(t)
	rig.Equal(t, "left out by a second import", importAndReport(r, export).Ended, transfer.ControlCounts{Blocks: 1})
	rig.Equal(t, "put with --again", importAndReport(r, export, "--again").Controls, transfer.ControlCounts{Blocks: 1})

	expired := `{"block":{"key":"block.tag.old","until":"2020-01-01T00:00:00Z"}}` + "\n" +
		`{"hold":{"tag":"old","until":"2020-01-01T00:00:00Z"}}`
	rig.Equal(t, "expired", importAndReport(r, expired).Ended, transfer.ControlCounts{Blocks: 1, Holds: 1})
}

func holdLines(count int, suffix string) string {
	var lines strings.Builder
	for i := range count {
		fmt.Fprintf(&lines, `{"hold":{"subject":%q,"id":"%d%s","until":"2110-01-01T00:00:00Z"}}`+"\n", loadSubject(i), i, suffix)
	}
	return lines.String()
}

func TestAnImportStopsBeforeItsMessagesIfTheHoldsDoNotFit(t *testing.T) {
	r := bare(t)
	r.Sidecar(sidecar.Config{Partitions: 1, IndexLimit: 64 << 10})
	result := cliWithInput(r, 1, holdLines(500, "")+`{"subject":"a","in":"0s"}`, "import")
	rig.Contains(t, result.Err, "stopped at line 1:", "--index-limit")
	rig.Contains(t, result.Out, "imported 0 messages")
}

func TestLongControlsKeepWithinASmallMaxPayload(t *testing.T) {
	t.Parallel()
	r := rig.New(t, func(o *server.Options) { o.MaxPayload = 32 << 10 })
	for range 2 {
		r.Sidecar(sidecar.Config{Partitions: 2})
	}
	r.AwaitPartitionCounts(1, 1)
	const count = 150
	long := strings.Repeat("<", 200)
	lines := holdLines(count, long)
	for i := range count {
		lines += fmt.Sprintf(`{"block":{"key":"block.tag.%d","value":%q}}`+"\n", i, long)
	}
	want := transfer.ControlCounts{Blocks: count, Holds: count}
	rig.Equal(t, "imported", importAndReport(r, lines).Controls, want)
	rig.Equal(t, "exported and known", importAndReport(r, exportOf(r)).InForce, want)
}

func TestManyBlocksAndHoldsAreEachExportedOnce(t *testing.T) {
	r := bare(t)
	r.Sidecar(sidecar.Config{Partitions: 2})
	count := max(*many/40, 2500)
	var blocks strings.Builder
	for i := range count {
		fmt.Fprintf(&blocks, `{"block":{"key":"block.id.%d.%s"}}`+"\n", i, loadSubject(i))
	}
	imported := importAndReport(r, blocks.String()+holdLines(count, ""))
	rig.Equal(t, "imported", imported.Controls, transfer.ControlCounts{Blocks: count, Holds: count})

	times := map[string]int{}
	for name := range strings.SplitSeq(controlNames(t, exportOf(r)), ", ") {
		times[name]++
	}
	rig.Equal(t, "different controls", len(times), 2*count)
	rig.Equal(t, "the most times that one is exported", slices.Max(slices.Collect(maps.Values(times))), 1)
}

func TestTheRequestForControlsRefusesWhatTheCommandWould(t *testing.T) {
	r, _ := running(t)
	for body, want := range map[string]string{
		`{"controls":[{}]}`:                            "exactly one",
		`{"controls":[{"block":{"key":"barrier.x"}}]}`: `begins with "block."`,
		`{"controls":[{"pause":{"subject":">"}}]}`:     "use the request",
		`{"controls":[{"hold":{"tag":"a"}}]}`:          `give "until"`,
	} {
		_, err := api.CallRaw(r.Ctx(), r.Conn, "delayer.api.import-controls", []byte(body))
		rig.Contains(t, fmt.Sprint(err), want)
	}
	for body, want := range map[string]string{
		`{"part":"dead"}`:               "no such part",
		`{"part":"holds","after":"x"}`:  "previous page",
		`{"part":"blocks","after":"x"}`: "previous page",
	} {
		_, err := api.CallRaw(r.Ctx(), r.Conn, "delayer.api.export", []byte(body))
		rig.Contains(t, fmt.Sprint(err), want)
	}
}
