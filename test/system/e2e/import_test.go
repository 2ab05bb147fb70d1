package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/nats-io/nats-server/v2/server"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/ops/timewarp"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/internal/wire/codec"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// importCounts runs an import, and returns how many messages were imported, were already pending,
// and had already ended.
func importCounts(r *rig.Rig, input string, args ...string) [3]int {
	r.T.Helper()
	var counts struct {
		Imported int
		Pending  int `json:"already_pending"`
		Ended    int `json:"already_ended"`
	}
	rig.Must(0, json.Unmarshal([]byte(cliWithInput(r, 0, input, append([]string{"import", "--json"}, args...)...).Out), &counts))(r.T)
	return [3]int{counts.Imported, counts.Pending, counts.Ended}
}

// numberedLines returns lines to import for the numbered messages that audit expects.
func numberedLines(from, to int, due time.Time) string {
	var lines strings.Builder
	for i := from; i < to; i++ {
		fmt.Fprintf(&lines, `{"subject":%q,"id":%d,"at":%q}`+"\n", loadSubject(i), i, due.Format(time.RFC3339))
	}
	return lines.String()
}

func TestASecondImportUndoesNothingThatHappenedSinceTheFirst(t *testing.T) {
	old, _ := running(t)
	for _, id := range []string{"sent", "cancelled", "moved", "replaced", "left"} {
		old.Publish("a", id, inHour, "Delayer-Id:"+id)
	}
	old.Publish("a", "", "Delayer-Id:series", "Delayer-Cron:@every 5h")
	export := exportOf(old)

	r := rig.New(t, nil)
	first := r.Sidecar(trimming)
	inbox := r.Listen("a")
	rig.Equal(t, "a dry run", importCounts(r, export, "--dry-run"), [3]int{6, 0, 0})
	rig.Equal(t, "pending after it", r.Status().Pending, 0)
	rig.Equal(t, "the first import", importCounts(r, export), [3]int{6, 0, 0})
	r.Publish("a", "", "Delayer-Move:sent", now)
	inbox.Expect("sent")
	r.Cancel("a", "cancelled")
	r.Cancel("a", "series")
	r.Publish("a", "", "Delayer-Move:moved", "Delayer-At:2090-01-01T00:00:00Z")
	r.Publish("a", "newer", "Delayer-Id:replaced", "Delayer-At:2091-01-01T00:00:00Z")
	r.AwaitTruncated()
	first.Stop()
	r.Sidecar(sidecar.Config{})

	// The second input is spaced differently, so its batch is not recognised by the first import's
	// receipt.
	for _, input := range []string{export, strings.ReplaceAll(export, `"id":`, `"id": `)} {
		rig.Equal(t, "a second import", importCounts(r, input), [3]int{0, 3, 3})
	}
	rig.Equal(t, "the years", [2]int{r.Get("a", "moved").Due.Year(), r.Get("a", "replaced").Due.Year()}, [2]int{2090, 2091})
	rig.Equal(t, "the cancel again", r.Cancel("a", "cancelled"), client.Cancelled)
	rig.Equal(t, "pending", r.Status().Pending, 3)

	old.Publish("a", "the ID's next use", inHour, "Delayer-Id:sent")
	rig.Equal(t, "a later export", importCounts(r, exportOf(old)), [3]int{1, 3, 2})
	rig.Equal(t, "with --again", importCounts(r, export, "--again"), [3]int{2, 4, 0})
}

func TestAnImportIsRecognisedAfterItsMessagesAreForgotten(t *testing.T) {
	r := bare(t)
	r.Warp = &timewarp.Warp{}
	first := r.Sidecar(trimming)
	target := loadTarget(r)
	const count = 6000
	lines := numberedLines(0, count, time.Now())
	rig.Equal(t, "the first import", importCounts(r, lines), [3]int{count, 0, 0})
	r.AwaitEmpty()
	r.Warp.Jump(300 * 24 * time.Hour)
	r.Publish("other", "", inHour)
	r.AwaitTruncated()
	first.Stop()
	r.Sidecar(trimming)
	r.CLI(1, "get", loadSubject(0), "0")

	rig.Equal(t, "the second import", importCounts(r, "\uFEFF"+strings.ReplaceAll(lines, "\n", "\r\n\r\n")), [3]int{0, 0, count})
	withoutFirstLine := lines[strings.IndexByte(lines, '\n')+1:]
	ended := importCounts(r, withoutFirstLine, "--dry-run")[2]
	if ended < count-api.MaxImported || ended == count-1 {
		t.Fatalf("without its first line, %d are known: want all but one batch", ended)
	}
	audit(r, target, count, func(int) bool { return true })
}

func TestAMessageWithNoIDIsNeverTakenForAnotherWithTheSameSequence(t *testing.T) {
	old := bare(t)
	r := rig.New(t, nil)
	due := rig.At(time.Now().Add(time.Hour))
	for _, each := range []*rig.Rig{old, r} {
		each.Sidecar(sidecar.Config{Partitions: 1}).Stop()
	}
	// Pad the shorter log, so that the next messages get the same sequences in both.
	for old.State(rig.Log).LastSeq != r.State(rig.Log).LastSeq {
		behind := r
		if old.State(rig.Log).LastSeq < r.State(rig.Log).LastSeq {
			behind = old
		}
		behind.Publish("a", "", "Delayer-Cancel:none")
	}
	var ids []string
	for range 2 {
		seq := old.Publish("a", "old", due)
		rig.Equal(t, "the sequence", r.Publish("a", "own", due), seq)
		ids = append(ids, "#"+strconv.FormatUint(seq, 10))
	}
	first := old.Sidecar(trimming)
	r.Sidecar(trimming)
	export := exportOf(old)
	names := strings.Fields(exportedIDs(t, export))

	r.Cancel("a", ids[0])
	rig.Equal(t, "an import into the other deployment", importCounts(r, export), [3]int{2, 0, 0})
	rig.Equal(t, "from a second export", importCounts(r, exportOf(old)), [3]int{0, 2, 0})
	rig.Equal(t, "a cancel of the deployment's own message", r.Cancel("a", ids[1]), client.Cancelled)
	rig.Equal(t, "pending", r.Status().Pending, 2)
	rig.Equal(t, "a cancel by the ID in the file", r.Cancel("a", names[0]), client.Cancelled)

	inbox := old.Listen("a")
	old.Publish("a", "", "Delayer-Move:"+ids[0], now)
	inbox.Expect("old")
	old.AwaitTruncated()
	first.Stop()
	old.Sidecar(trimming)
	rig.Equal(t, "an import into the deployment that exported it", importCounts(old, export), [3]int{0, 1, 1})
}

func TestAnImportedEntryIsCheckedAgainWhenTheLogAppliesIt(t *testing.T) {
	r := bare(t)
	first := r.Sidecar(trimming)
	r.Publish("a", "", inHour, "Delayer-Id:cancelled")
	r.Publish("a", "kept", inHour, "Delayer-Id:pending")
	r.Cancel("a", "cancelled")
	r.AwaitTruncated()
	first.Stop()
	// These entries are what a second import writes if both imports were told that the IDs are new.
	r.Publish("a", "again", now, "Delayer-Id:cancelled", "Delayer-Import:0")
	r.Publish("a", "again", now, "Delayer-Id:pending", "Delayer-Import:0")
	r.Publish("a", "", now, "Delayer-Move:pending")
	inbox := r.Listen("a")
	r.Sidecar(trimming)
	inbox.Expect("kept")
	rig.Equal(t, "the cancel again", r.Cancel("a", "cancelled"), client.Cancelled)
}

func TestAnImportedSeriesContinuesFromItsNextRun(t *testing.T) {
	r, _ := running(t)
	inbox := r.Listen("a")
	run := time.Now().Add(-150 * time.Minute).UTC()
	stamp := func(hours time.Duration) string { return run.Add(hours * time.Hour).Format(time.RFC3339Nano) }
	const line = `{"subject":"a","id":"s","cron":"@every 1h","missed":"all","count":5,"run":%q,"due":%[1]q}`
	cliWithInput(r, 0, fmt.Sprintf(line, stamp(0)), "import")
	for hours := range time.Duration(3) {
		rig.Equal(t, "a missed run", inbox.Next().Header.Get("Delayer-Id"), "s@"+stamp(hours))
	}
	series := r.Await("a", "s", "at a future run", func(m client.Message) bool { return m.Due.After(time.Now()) }).Series
	rig.Equal(t, "what is left", fmt.Sprint(series.Left, " ", series.NextID), "2 s@"+stamp(3))
}

func TestBadLinesAreNamedAndTheOthersImportedOnce(t *testing.T) {
	r := bare(t)
	r.Sidecar(sidecar.Config{Subjects: []string{"a", "b"}, AllowTargets: []string{"a", "c"}})
	inbox := r.Listen("a")
	nearLimit := strings.Repeat("x", int(r.Conn.MaxPayload())-8<<10)
	lines := []string{
		`{"subject":"a","in":"0s","body":"twin"}`,
		``,
		`{"subject":"a","in":"soon"}`,
		`{"subject":"b","in":"0s"}`,
		`{"subject":"c","in":"0s"}`,
		`{"subject":"a","in":"0s","body":"` + nearLimit + `"}`,
		`{"subject":"a","in":"0s","body":"` + nearLimit + nearLimit + `"}`,
		`{"subject":"a","in":"0s","body":"twin"}`,
		`{"subject":"a","in":"0s","body":{"order":42}}`,
	}
	result := cliWithInput(r, 1, strings.Join(lines, "\n"), "import")
	rig.Contains(t, result.Out,
		`line 3: in "soon": this is not a duration`,
		`line 4: target "b": --allow-targets`,
		`line 5: target "c": this deployment captures only`,
		"line 6: it is too large", "line 7: it is too large", "imported 3 messages", "left out 5 bad lines")
	rig.Contains(t, result.Err, "the first being line 3")
	inbox.Expect("twin", "twin", `{"order":42}`)
	r.AwaitEmpty()

	mended := []string{lines[0], `{"subject":"a","in":"0s","body":"mended"}`, lines[7], lines[8]}
	rig.Contains(t, cliWithInput(r, 0, strings.Join(mended, "\n"), "import").Out,
		"imported 1 message", "left out 3 whose ID has been delivered", "lines 1, 3-4")
	inbox.Expect("mended")
	rig.Equal(t, "dead letters", r.State("DELAYER_DEAD").Msgs, 0)
	rig.Contains(t, cliWithInput(r, 1, strings.Repeat("a,b,c\n", 5000), "import").Err, "gave up after")
	again := cliWithInput(r, 1, strings.Repeat("a,b,c\n", 5000), "import", "--again")
	rig.Contains(t, again.Out, "because of --again")
	rig.Contains(t, cliWithInput(r, 1, "a,b,c", "import", "--again").Err, "because of --again")
}

func TestAFileImportsTheSameHoweverItIsSaved(t *testing.T) {
	old, _ := running(t)
	schedule(old, 0, 5, 30)
	old.Publish("b", "one\r\ntwo é\n", inHour)
	export := exportOf(old)
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(export)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	r := rig.New(t, nil)
	for name, saved := range map[string]string{
		"bom": "\uFEFF" + export, "crlf": strings.ReplaceAll(export, "\n", "\r\n"), "utf16": string(wide),
		"blank": "\n" + strings.ReplaceAll(export, "\n", "\n \t\r\n\n"), "unended": strings.TrimSpace(export),
	} {
		r.Sidecar(sidecar.Config{Name: name, Prefix: "to-" + name, Partitions: 1})
		cliWithInput(r, 0, saved, "import", "-", "--name", name)
		rig.Equal(t, name, comparableLines(t, exportOf(r, "--name", name)), comparableLines(t, export))
	}
}

func TestAnInterruptedImportIsFinishedByRunningItAgain(t *testing.T) {
	r := bare(t)
	config := sidecar.Config{Partitions: 2}
	first := r.Sidecar(config)
	target := loadTarget(r)
	const count = 9000
	due := time.Now()
	cmd := rig.Command(t, nil, "import", "-s", r.URL)
	input := rig.Must(cmd.StdinPipe())(t)
	process := rig.Spawn(t, cmd)
	feed := func(from, to int) {
		rig.Must(io.WriteString(input, numberedLines(from, to, due)))(t)
		r.Eventually("some have arrived", func() bool { return int(r.State(orders.Name).Msgs) > from })
	}
	feed(0, count/3)
	first.Stop()
	r.Launch(r.Connect(r.URL), config)
	feed(count/3, count*2/3)
	process.Signal(os.Interrupt)
	rig.Equal(t, "exit status", process.Exit(), 1)
	rig.Contains(t, process.String(), "stopped at line", "the same command does the rest")

	r.Launch(r.Connect(r.URL), config)
	r.AwaitPartitionCounts(1, 1)
	counts := importCounts(r, numberedLines(0, count, due))
	rig.Equal(t, "all are accounted for", counts[0]+counts[1]+counts[2], count)
	r.AwaitEmpty()
	audit(r, target, count, func(int) bool { return true })
}

func TestAnImportStopsAtTheIndexLimitAndWaitsOutAFullLog(t *testing.T) {
	r := bare(t)
	first := r.Sidecar(sidecar.Config{Partitions: 1, IndexLimit: 64 << 10})
	const count = 3000
	lines := numberedLines(0, count, time.Now().Add(time.Hour))
	result := cliWithInput(r, 1, lines, "import")
	rig.Contains(t, result.Out+result.Err, "stopped at line", "--index-limit")
	first.Stop()

	r.Edit(rig.Log, func(c *natsjs.StreamConfig) { c.MaxBytes = int64(r.State(rig.Log).Bytes) + 100_000 })
	r.Sidecar(sidecar.Config{Partitions: 1})
	cliWithInput(r, 0, lines, "import")
	rig.Equal(t, "pending", r.Status().Pending, count)
}

func TestExportAndImportKeepWithinASmallMaxPayload(t *testing.T) {
	t.Parallel()
	r := rig.New(t, func(o *server.Options) { o.MaxPayload = 32 << 10 })
	for range 2 {
		r.Sidecar(sidecar.Config{Partitions: 2})
	}
	r.AwaitPartitionCounts(1, 1)
	var lines strings.Builder
	for i := range 600 {
		fmt.Fprintf(&lines, `{"subject":%q,"id":"%d%s","in":"1h"}`+"\n", loadSubject(i), i, strings.Repeat("<", 200))
	}
	rig.Equal(t, "imported", importCounts(r, lines.String()), [3]int{600, 0, 0})
	rig.Equal(t, "exported and known", importCounts(r, exportOf(r)), [3]int{0, 600, 0})
}

func TestTheDeadLetterOfAnImportedMessageCanBeRetried(t *testing.T) {
	r := bare(t)
	r.Sidecar(sidecar.Config{RetryFor: time.Millisecond})
	cliWithInput(r, 0, `{"subject":"a","id":"x","in":"0s","body":"at last"}`, "import")
	r.Eventually("the message is dead-lettered", func() bool { return r.State("DELAYER_DEAD").Msgs == 1 })
	inbox := r.Listen("a")
	rig.Equal(t, "retried", rig.Must(r.Client.RetryDead(r.Ctx(), "a", ""))(t).Done, 1)
	inbox.Expect("at last")
}

func TestARequestToImportCannotCancelOrMove(t *testing.T) {
	r, _ := running(t)
	r.Publish("a", "", inHour, "Delayer-Id:x")
	for _, more := range []string{
		"Delayer-Id:y\nDelayer-Cancel:x\n",
		"Delayer-Id:x\nDelayer-Move:x\n",
		"Delayer-Id:y\nNats-Rollup:all\n",
	} {
		message := codec.Import{Target: "a", Header: "Delayer-Import:0\nDelayer-In:0s\n" + more}
		request := codec.EncodeImportBatch(&codec.ImportBatch{Messages: []codec.Import{message}})
		reply := rig.Must(r.Conn.Request("delayer.api.import", request, rig.Timeout))(t)
		rig.Equal(t, more, reply.Header.Get("Nats-Service-Error-Code"), api.BadRequest)
	}
	rig.Equal(t, "state", r.Get("a", "x").State, client.StatePending)
}
