package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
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

// exportedLine has the fields of an export's line that the tests look at.
type exportedLine struct {
	Subject, ID, Body string
	Due               time.Time
	Releasing, Lost   bool
}

// eachExported visits the messages of an export.
func eachExported(t *testing.T, from io.Reader, visit func(exportedLine)) {
	t.Helper()
	for decoder := json.NewDecoder(from); decoder.More(); {
		var line exportedLine
		rig.Must(0, decoder.Decode(&line))(t)
		if line.Subject != "" {
			visit(line)
		}
	}
}

// cliWithInput runs a command with the given standard input, and requires an exit status.
func cliWithInput(r *rig.Rig, exit int, input string, args ...string) rig.Result {
	r.T.Helper()
	cmd := rig.Command(r.T, nil, append(args, "-s", r.URL)...)
	cmd.Stdin = strings.NewReader(input)
	result := rig.Run(r.T, cmd)
	if result.Exit != exit {
		r.T.Fatalf("delayer %q: want exit status %d, got %d: %.2000s%s", args, exit, result.Exit, result.Out, result.Err)
	}
	return result
}

func exportOf(r *rig.Rig, args ...string) string {
	r.T.Helper()
	return cliWithInput(r, 0, "", append([]string{"export"}, args...)...).Out
}

// exportedIDs returns the IDs of an export's messages, sorted and joined by spaces.
func exportedIDs(t *testing.T, export string) string {
	t.Helper()
	var ids []string
	eachExported(t, strings.NewReader(export), func(line exportedLine) { ids = append(ids, line.ID) })
	slices.Sort(ids)
	return strings.Join(ids, " ")
}

// comparableLines returns an export's messages, sorted and without the times at which they were
// stored, so that two exports can be compared.
func comparableLines(t *testing.T, export string) string {
	t.Helper()
	var lines []string
	for line := range strings.Lines(export) {
		var fields map[string]json.RawMessage
		rig.Must(0, json.Unmarshal([]byte(line), &fields))(t)
		if fields["subject"] != nil {
			delete(fields, "scheduled")
			lines = append(lines, string(rig.Must(json.Marshal(fields))(t)))
		}
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

// secondDeployment starts a second server with a sidecar.
func secondDeployment(t *testing.T, config sidecar.Config) *rig.Rig {
	t.Helper()
	r := rig.New(t, nil)
	r.Sidecar(config)
	return r
}

func TestAnExportArrivesWholeInADeploymentWithOtherSettings(t *testing.T) {
	old := bare(t)
	old.Sidecar(sidecar.Config{Partitions: 2, TrimAfter: time.Millisecond})
	large := int(old.Conn.MaxPayload()) - 8<<10 - 256
	bodies := map[string]string{
		"binary": bodyOf(1, 300),
		"text":   "<é>\u2028\"\\\r\n",
		"empty":  "",
		"large":  bodyOf(2, large),
		"quotes": strings.Repeat(`"`, large),
	}
	for id, body := range bodies {
		old.Publish("a", body, inHour, "Delayer-Id:"+id)
	}
	old.AwaitTruncated() // the messages above are now on pages; those below are only in the log
	old.Publish("a", "", inHour, "Delayer-Id:all", "Delayer-Jitter:1h", "Delayer-Expires:90m",
		"Delayer-Delivery:core", "Delayer-Tags:x,é",
		"Two:2", "Two:1", "two:lower", "Raw:first", "Raw:\xff\xfe\x01", "Blank:", "Nats-Msg-Id:mine")
	old.Publish("b", "no name", inHour)
	old.Publish("b", "", "Delayer-Id:series", "Delayer-Cron:0 9 * * *", "Delayer-Time-Zone:Asia/Tokyo", "Delayer-Missed:all",
		"Delayer-Until:2099-01-01T00:00:00Z", "Delayer-Count:5", "Delayer-Jitter:10m", "Delayer-Expires:1h", "Delayer-In:1h")
	old.Publish("b", "", "Delayer-Move:series", "Delayer-In:3d")
	old.Publish("b", "", inHour, "Delayer-Id:gone")
	old.Cancel("b", "gone")
	path := filepath.Join(t.TempDir(), "pending.jsonl")
	rig.Contains(t, exportOf(old, path), "exported 8 messages, counting 1 series, to "+path)
	export := string(rig.Must(os.ReadFile(path))(t))
	rig.Contains(t, export, `"expires":"1h30m0s","delivery":"core"`, `"tags":["x","é"]`,
		`"cron":"0 9 * * *","time_zone":"Asia/Tokyo","missed":"all","until":"2099-01-01T00:00:00Z","count":5,"jitter":"10m0s"`)

	r := secondDeployment(t, sidecar.Config{Name: "other", Prefix: "later", Partitions: 5})
	r.Client = rig.Must(client.New(r.Conn, client.WithName("other"), client.WithPrefix("later")))(t)
	rig.Contains(t, cliWithInput(r, 0, "", "import", path, "--name", "other").Out, "imported 8 messages")
	rig.Equal(t, "whether both export the same", comparableLines(t, exportOf(r, "--name", "other")) == comparableLines(t, export), true)
	rig.Equal(t, "a due time with jitter", r.Get("a", "all").Due, old.Get("a", "all").Due)
	rig.Equal(t, "the moved run's due time", r.Get("b", "series").Due, old.Get("b", "series").Due)
	rig.Equal(t, "the series", *r.Get("b", "series").Series, *old.Get("b", "series").Series)

	inbox := r.Listen("a")
	deliver := func(id string) *nats.Msg {
		rig.Must(r.Client.Move(r.Ctx(), "a", id, client.In(0)))(t)
		return inbox.Next()
	}
	for id, body := range bodies {
		rig.Equal(t, "the body of "+id+" is whole", string(deliver(id).Data) == body, true)
	}
	h := deliver("all").Header
	delete(h, "Delayer-Due")
	delete(h, "Nats-Msg-Id")
	rig.Equal(t, "headers", fmt.Sprintf("%q", h),
		`map["Blank":[""] "Delayer-Id":["all"] "Delayer-Tags":["x,é"] "Raw":["first" "\xff\xfe\x01"] "Two":["2" "1"] "two":["lower"]]`)
}

func TestAnExportSelectsAsLsDoes(t *testing.T) {
	r, _ := running(t)
	rig.Equal(t, "lines of an export of nothing", strings.Count(exportOf(r), "\n"), 2)
	for i := range 6 {
		r.Publish("mail."+strconv.Itoa(i%2), "", "Delayer-In:"+strconv.Itoa(1+i)+"h",
			"Delayer-Id:m"+strconv.Itoa(i), "Delayer-Tags:t"+strconv.Itoa(i%3))
	}
	rig.Equal(t, "by subject", exportedIDs(t, exportOf(r, "-", "--subject", "*.1")), "m1 m3 m5")
	rig.Equal(t, "by tag", exportedIDs(t, exportOf(r, "--tag", "t0")), "m0 m3")
	rig.Equal(t, "by due time", exportedIDs(t, exportOf(r, "--due-from", "90m", "--due-before", "210m")), "m1 m2")
	rig.Contains(t, cliWithInput(r, 0, "", "export", "--json").Err, `"exported": 6`)
	rig.Contains(t, cliWithInput(r, 1, "", "export", "mail.>").Err, "use --subject")
	rig.Contains(t, cliWithInput(r, 1, "", "export", "--subject", "delay.mail.>").Err, "leave out the prefix")
}

// heldExport starts an export and returns once it has written its first byte. The export continues
// only as the caller reads its output. exit waits for it to end and returns its exit status.
func heldExport(r *rig.Rig, args ...string) (output io.Reader, exit func() int) {
	r.T.Helper()
	cmd := rig.Command(r.T, nil, append([]string{"export", "-s", r.URL}, args...)...)
	lines := bufio.NewReader(rig.Must(cmd.StdoutPipe())(r.T))
	rig.Must(0, cmd.Start())(r.T)
	rig.Must(lines.Peek(1))(r.T)
	return lines, func() int {
		_ = cmd.Wait() // the exit status reports any failure
		return cmd.ProcessState.ExitCode()
	}
}

func TestAnExportHasEachMessageOnceThroughMovesReplacementsAndHandovers(t *testing.T) {
	r := bare(t)
	config := sidecar.Config{Partitions: 2, TrimAfter: time.Millisecond}
	first := r.Sidecar(config)
	const count = 12_000
	due := time.Now().Add(time.Hour)
	loadTarget(r)
	r.PublishAll(count, func(i int) *nats.Msg { return numbered(i, due.Add(time.Duration(i*7919%count)*time.Second)) })
	r.AwaitTruncated()

	output, exit := heldExport(r)
	r.PublishAll(count, func(i int) *nats.Msg {
		move := "Delayer-Move:" + strconv.Itoa(i)
		subject := "delay." + loadSubject(i)
		return [...]*nats.Msg{
			rig.Msg(subject, "", move, now),
			rig.Msg(subject, "", move, "Delayer-In:30m"),
			rig.Msg(subject, "", move, "Delayer-In:30d"),
			numbered(i, due),
			rig.Msg(subject, "", "Delayer-Cancel:none"),
		}[i%5]
	})
	r.Launch(r.Connect(r.URL), config)
	r.AwaitPartitionCounts(1, 1)
	r.Eventually("a fifth of the messages are delivered", func() bool { return r.Status().Pending == count*4/5 })
	r.Launch(r.Connect(r.URL), config)
	first.Stop()

	times := make([]int, count)
	eachExported(t, output, func(line exportedLine) {
		times[rig.Must(strconv.Atoi(line.ID))(t)]++
		rig.Equal(t, "body", line.Body, "body")
	})
	rig.Equal(t, "exit status", exit(), 0)
	for i, got := range times {
		mayBeMissing := i%5 == 0 // it was delivered during the export
		if got > 1 || (got == 0 && !mayBeMissing) {
			t.Fatalf("message %d is exported %d times", i, got)
		}
	}
}

func TestAnExportThatFailsOrIsInterruptedIsNotTakenForComplete(t *testing.T) {
	r := bare(t)
	first := r.Sidecar(sidecar.Config{Partitions: 1})
	schedule(r, 0, 200, 20_000)
	dir := t.TempDir()
	path := filepath.Join(dir, "pending.jsonl")
	exportOf(r, path)
	whole := string(rig.Must(os.ReadFile(path))(t))
	output, exit := heldExport(r, "--timeout", "2s")
	first.Stop()
	part := string(rig.Must(io.ReadAll(output))(t))
	rig.Equal(t, "exit status", exit(), 1)

	rig.Contains(t, cliWithInput(r, 1, "", "export", path).Err, "is not whole", "no sidecar answers")
	rig.Equal(t, "the earlier file is as it was", string(rig.Must(os.ReadFile(path))(t)) == whole, true)
	rig.Equal(t, "files", len(rig.Must(os.ReadDir(dir))(t)), 1)

	other := secondDeployment(t, sidecar.Config{Partitions: 1})
	rig.Contains(t, cliWithInput(other, 1, part, "import").Err, "the export that begins on line 1 is cut short")
	rig.Contains(t, cliWithInput(other, 1, "", "import").Err, "it is empty")
	cliWithInput(other, 0, whole, "import")
	deliverAndCheck(other, 20_000, upTo(200)...)
}

func TestAnExportMarksWhatIsLeavingAndWhatIsLost(t *testing.T) {
	r := stoppedWithPages(t)
	r.Remove(rig.Pages, r.Subjects(rig.Pages, ">")[1])
	r.Sidecar(sidecar.Config{})
	// The subscriber never acknowledges, so the sidecar cannot tell whether a stream has the message.
	silent := r.Listen("silent")
	r.Publish("silent", "older", now, "Delayer-Id:twice", "Delayer-Delivery:stream")
	r.Publish("silent", "", now, "Delayer-Id:leaving", "Delayer-Delivery:stream")
	silent.Expect("older", "")
	r.Publish("silent", "newer", inHour, "Delayer-Id:twice")

	result := cliWithInput(r, 1, "", "export")
	rig.Contains(t, result.Err, "exported 8 messages", "1 of them may have been delivered", "2 messages were on damaged pages")
	marked := map[string]bool{}
	eachExported(t, strings.NewReader(result.Out), func(line exportedLine) {
		if line.Releasing || line.Lost {
			marked[line.ID] = true
		}
		rig.Equal(t, "a message that was replaced as it left is exported", line.Body == "older", false)
	})
	rig.Equal(t, "marked", strings.Join(slices.Sorted(maps.Keys(marked)), " "), "2 3 leaving")
	imported := cliWithInput(secondDeployment(t, trimming), 1, result.Out, "import")
	rig.Contains(t, imported.Out, "line 4: its headers and body were on a damaged page", "imported 6 messages")
}

func TestAnExportOfManyImportsTheSameOnAnEmptyServer(t *testing.T) {
	old := rig.New(t, nil)
	total := *many / 2 // each message is stored on two servers
	first := old.Sidecar(sidecar.Config{})
	// The due times are out of order, and many messages share each one. All are in the past, so
	// every message is due as soon as it is imported.
	start := time.Now().Add(-2 * time.Hour)
	dueOf := func(i int) time.Time { return start.Add(time.Duration(i*7919%1000) * (time.Second + 1)).UTC() }
	body := func(i int) string { return strconv.Itoa(i) + bodyOf(i, 100) }
	old.CLI(0, "pause", ">")
	const step = 100_000
	for from := 0; from < total; from += step {
		old.PublishAll(min(step, total-from), func(i int) *nats.Msg {
			n := strconv.Itoa(from + i)
			return rig.Msg("delay."+loadSubject(from+i), body(from+i), rig.At(dueOf(from+i)), "Delayer-Id:"+n, "Mine:\xff"+n)
		})
	}
	path := filepath.Join(t.TempDir(), "many.jsonl")
	count := strconv.Itoa(total)
	rig.Contains(t, exportOf(old, path), "exported "+count+" messages")
	first.Stop()

	r := secondDeployment(t, sidecar.Config{Partitions: 7})
	target := r.Stream(orders)
	r.CLI(0, "pause", ">")
	rig.Contains(t, cliWithInput(r, 0, "", "import", path).Out, "imported "+count+" messages")
	rig.Contains(t, cliWithInput(r, 0, "", "import", path).Out, "imported 0 messages", "left out "+count+" whose ID is pending")
	r.CLI(0, "resume", ">")
	for left := total; left > 0; left -= step {
		r.Eventually("more messages are delivered", func() bool { return r.Status().Pending <= max(left-step, 0) })
	}
	rig.Contains(t, cliWithInput(r, 0, "", "import", path).Out,
		"imported 0 messages", "left out "+count+" whose ID has been delivered")

	arrived := 0
	latest := map[string]int{}
	r.Each(target, func(msg natsjs.Msg) {
		h := msg.Headers()
		i := rig.Must(strconv.Atoi(h.Get("Delayer-Id")))(t)
		intact := msg.Subject() == loadSubject(i) &&
			h.Get("Delayer-Due") == dueOf(i).Format(time.RFC3339Nano) &&
			h.Get("Mine") == "\xff"+strconv.Itoa(i) &&
			len(h) == 4 &&
			string(msg.Data()) == body(i)
		if !intact {
			t.Fatalf("message %d came on %s with %q and %q", i, msg.Subject(), h, msg.Data())
		}
		if previous, found := latest[msg.Subject()]; found {
			dueEarlier := dueOf(i).Before(dueOf(previous))
			arrivedEarlier := dueOf(i).Equal(dueOf(previous)) && i <= previous
			if dueEarlier || arrivedEarlier {
				t.Fatalf("message %d came after %d", i, previous)
			}
		}
		arrived++
		latest[msg.Subject()] = i
	})
	rig.Equal(t, "arrived", arrived, total)
}
