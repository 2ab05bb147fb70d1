package e2e

import (
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

const (
	// Two such bodies fill a page.
	halfPage = 30_000
	// versionByte is the offset of a stored format's version.
	versionByte = 4
	// contentByte is the offset of a byte that the format's checksum covers.
	contentByte = 7
	// manifests is the subject of partition 0's manifests.
	manifests = "_DELAYER.0.manifest"
)

// stoppedWithPages returns a stopped deployment with six messages on three body pages. The log is
// truncated and only one checkpoint is left, so there is nothing to fall back on.
func stoppedWithPages(t *testing.T) *rig.Rig {
	t.Helper()
	r := bare(t)
	r.Sidecar(sidecar.Config{Partitions: 1}).Stop()
	schedule(r, 0, 6, halfPage)
	first := r.Sidecar(trimming)
	r.AwaitTruncated()
	r.Eventually("one checkpoint is left", func() bool { return r.State(rig.Index).Msgs == 5 && r.State(rig.Log).Msgs == 1 })
	first.Stop()
	return r
}

// indexPage returns the subject of the index page that begins with the given magic bytes.
func indexPage(r *rig.Rig, magic string) string {
	r.T.Helper()
	subjects := r.Subjects(rig.Index, "_DELAYER.0.index.>")
	hasMagic := func(subject string) bool { return strings.HasPrefix(string(r.Last(rig.Index, subject).Data), magic) }
	return subjects[slices.IndexFunc(subjects, hasMagic)]
}

// damages are the ways to damage a stored page, keyed by the words in which the sidecar reports them.
var damages = map[string]func(r *rig.Rig, stream, subject string){
	"is missing": (*rig.Rig).Remove,
	"is corrupt": func(r *rig.Rig, stream, subject string) {
		r.Overwrite(stream, subject, contentByte, ^r.Last(stream, subject).Data[contentByte])
	},
}

func TestALostPageOfBodiesIsNamedAndTheRestIsDelivered(t *testing.T) {
	for finding, damage := range damages {
		t.Run(finding, func(t *testing.T) {
			r := stoppedWithPages(t)
			page := r.Subjects(rig.Pages, ">")[1]
			damage(r, rig.Pages, page)
			s := r.Sidecar(sidecar.Config{})
			dead := r.Watch("DELAYER_DEAD")
			r.Publish("a", "", now, "Delayer-Move:2")
			r.Publish("a", "", now, "Delayer-Move:3")
			deliverAndCheck(r, halfPage, 0, 1, 4, 5)
			for _, id := range []string{"2", "3"} {
				letter := dead.Next().Header
				rig.Equal(t, "the dead letter", letter.Get("Delayer-Id")+" "+letter.Get("Delayer-Error-Code"), id+" page_lost")
				rig.Contains(t, letter.Get("Delayer-Error"), page)
			}
			rig.Contains(t, r.CLI(1, "dead", "retry", "1"), "its body is lost")
			s.AwaitLog(page + " of stream DELAYER_PAGES " + finding)
			rig.Contains(t, r.CLI(0, "status"), page+" of stream DELAYER_PAGES "+finding)
		})
	}
}

func TestTheLossOfAnIndexPageTheContentsOrAManifestLosesNoMessage(t *testing.T) {
	for finding, damage := range damages {
		for _, magic := range []string{"DLYI", "DLYC", "DLYM"} {
			t.Run(magic+" "+finding, func(t *testing.T) {
				r := stoppedWithPages(t)
				subject := manifests
				if magic != "DLYM" {
					subject = indexPage(r, magic)
				}
				damage(r, rig.Index, subject)
				second := r.Sidecar(trimming)
				if subject != manifests {
					awaitProblem(r, subject, finding)
				}
				deliverAndCheck(r, halfPage, 0, 1, 2)
				r.AwaitTruncated()
				second.Stop()
				r.Sidecar(trimming)
				rig.Equal(t, "problems after the next checkpoint", len(r.Status().Problems), 0)
				deliverAndCheck(r, halfPage, 3, 4, 5)
			})
		}
	}
}

func TestAnIncompleteCheckpointFallsBackToThePreviousOne(t *testing.T) {
	r := stoppedWithPages(t)
	older := r.Subjects(rig.Pages, ">")
	second := r.Sidecar(sidecar.Config{})
	schedule(r, 6, 8, halfPage)
	rig.Equal(t, "cancel", r.Cancel("a", "0"), client.Cancelled)
	second.Stop()
	newer := slices.DeleteFunc(r.Subjects(rig.Pages, ">"), func(s string) bool { return slices.Contains(older, s) })
	r.Remove(rig.Pages, newer[0])

	third := r.Sidecar(trimming)
	third.AwaitLog("starting from an earlier checkpoint")
	r.AwaitTruncated()
	third.Stop()
	r.Sidecar(trimming)
	rig.Equal(t, "the cancelled message", r.Get("a", "0").State, client.StateCancelled)
	deliverAndCheck(r, halfPage, 1, 2, 3, 4, 5, 6, 7)
}

// A power loss can lose the end of the log while the pages survive.
func TestACheckpointThatIsAheadOfTheLogFallsBackToThePreviousOne(t *testing.T) {
	r := stoppedWithPages(t)
	logDir := filepath.Join(r.Options.StoreDir, "jetstream", "$G", "streams", rig.Log)
	backup := filepath.Join(t.TempDir(), "log")
	whileStopped := func(from, to string) {
		r.Server.Stop()
		rig.Must(0, os.RemoveAll(to))(t)
		rig.Must(0, os.CopyFS(to, os.DirFS(from)))(t)
		r.StartServer()
	}
	whileStopped(logDir, backup)
	second := r.Sidecar(sidecar.Config{})
	schedule(r, 6, 8, halfPage)
	r.Get("a", "7")
	second.Stop()
	whileStopped(backup, logDir)
	// These messages reuse sequences that the checkpoint has for other messages.
	schedule(r, 10, 15, halfPage)

	r.Sidecar(trimming).AwaitLog("ahead of the log")
	r.AwaitTruncated()
	rig.Equal(t, "pending", r.Status().Pending, 11)
	deliverAndCheck(r, halfPage, 0, 5, 10, 11, 14)
}

func TestALostStreamStopsTheSidecarRatherThanLoseWhatIsPending(t *testing.T) {
	for stream, says := range map[string]string{rig.Log: "may have pending messages", rig.Index: "has no checkpoint"} {
		t.Run(stream, func(t *testing.T) {
			r := stoppedWithPages(t)
			rig.Must(0, r.JS.DeleteStream(r.Ctx(), stream))(t)
			rig.Contains(t, failureOf(r, sidecar.Config{Partitions: 1}), says, "restore the streams")
			rig.Equal(t, "pages", r.State(rig.Pages).Msgs, 3)
		})
	}
}

func TestANewerPageOrManifestIsRefusedByNameAndLeftUntouched(t *testing.T) {
	for _, magic := range []string{"DLYM", "DLYC", "DLYI", "DLYB"} {
		t.Run(magic, func(t *testing.T) {
			r := stoppedWithPages(t)
			stream := rig.Index
			subject := manifests
			switch magic {
			case "DLYB":
				stream = rig.Pages
				subject = r.Subjects(rig.Pages, ">")[0]
				r.Publish("a", "", now, "Delayer-Move:0")
			case "DLYC", "DLYI":
				subject = indexPage(r, magic)
			}
			r.Overwrite(stream, subject, versionByte, 99)
			newer := r.Last(stream, subject)
			rig.Contains(t, failureOf(r, trimming), stream, "version 99", "upgrade delayer")
			rig.Equal(t, "the sequence of the newer page", r.Last(stream, subject).Sequence, newer.Sequence)
			rig.Equal(t, "dead letters", r.State("DELAYER_DEAD").Msgs, 0)
		})
	}
}

var writeFixture = flag.Bool("write-fixture", false, "store testdata/store-1, if it is not there")

const fixture = "testdata/store-1"

func TestAStoreOfTheFirstFormatsOpensWhole(t *testing.T) {
	t.Parallel()
	if *writeFixture {
		storeFixture(t)
	}
	r := rig.New(t, func(o *server.Options) {
		rig.Must(0, os.CopyFS(filepath.Join(o.StoreDir, "jetstream", "$G", "streams"), os.DirFS(fixture)))(t)
	})
	r.Sidecar(sidecar.Config{})
	status := r.Status()
	// The fixture has only the log, the body pages and the index pages, so the sidecar reports that
	// it created the other streams again.
	problems := slices.DeleteFunc(status.Problems, func(problem string) bool {
		return strings.HasSuffix(problem, "an empty one is created")
	})
	rig.Equal(t, "pending, cancelled and problems",
		[3]int{status.Pending, int(status.Ended["cancelled"]), len(problems)}, [3]int{4, 2, 0})
	moved := r.Get("a", "1")
	rig.Equal(t, "the moved message", strconv.Itoa(moved.Due.Year())+" "+strings.Join(moved.Tags, " "), "2111 red blue")
	r.Publish("a", "", inHour, "Delayer-Id:2")
	rig.Equal(t, "the message that the hold cancelled", r.Get("a", "2").State, client.StateCancelled)
	deliverAndCheck(r, 20, 0, 1, 4, 5)
}

// storeFixture writes the fixture. Its checkpoint has rows, a changed row, a final state and a
// hold, and its log has more entries after the checkpoint.
func storeFixture(t *testing.T) {
	r := rig.New(t, nil)
	first := r.Sidecar(trimming)
	publish := func(i int) {
		r.Publish("a", bodyOf(i, 20), "Delayer-At:2110-01-01T00:00:00Z",
			"Delayer-Id:"+strconv.Itoa(i), "Mine:"+strconv.Itoa(i), "Delayer-Tags:red,blue")
	}
	for i := range 5 {
		publish(i)
	}
	r.AwaitTruncated()
	r.Publish("a", "", "Delayer-Move:1", "Delayer-At:2111-01-01T00:00:00Z")
	r.Cancel("a", "2", client.Hold(80*365*24*time.Hour))
	r.AwaitTruncated()
	first.Stop()
	r.Publish("a", "", "Delayer-Cancel:3")
	publish(5)
	r.Server.Stop()
	for _, stream := range []string{rig.Log, rig.Pages, rig.Index} {
		stored := filepath.Join(r.Options.StoreDir, "jetstream", "$G", "streams", stream)
		rig.Must(0, os.CopyFS(filepath.Join(fixture, stream), os.DirFS(stored)))(t)
	}
	r.StartServer()
}
