package upgrade

import (
	"os"
	"testing"
	"time"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// rereadSeries are the series whose expressions would now be refused or read differently. Each begins with a
// run just before the clocks in New York go back, and then has the runs of the released version.
var rereadSeries = []struct {
	id, cron string
	runs     []string
}{
	{"aws", "0 12 * * ? *", []string{"05:12", "06:12", "07:12", "08:12"}},
	{"stepped", "0 30 0/1 * * ?", []string{"05:30", "07:30", "08:30", "09:30"}},
}

func publishRereadSeries(r *rig.Rig, subject string) {
	for _, s := range rereadSeries {
		r.Publish(subject, "", "Delayer-Id:"+s.id, "Delayer-Cron:"+s.cron, "Delayer-At:2077-11-07T05:00:00Z",
			"Delayer-Time-Zone:America/New_York")
		r.AwaitState(subject, s.id, client.StatePending)
	}
}

// sendRereadSeries sends the next run of each series, and requires that the nth of its runs follows.
func sendRereadSeries(r *rig.Rig, nth int, subjects ...string) {
	r.T.Helper()
	for _, subject := range subjects {
		inbox := r.Listen(subject)
		for _, s := range rereadSeries {
			moveToNow(r, subject, s.id)
			sent := inbox.Next().Header.Get("Delayer-Id")
			next := r.Await(subject, s.id, "at its next run", func(m client.Message) bool {
				return m.State == client.StatePending && m.Series.NextID != sent
			})
			rig.Equal(r.T, "the next run of "+s.id+" on "+subject, next.Due.UTC().Format(time.RFC3339),
				"2077-11-07T"+s.runs[nth]+":00Z")
		}
	}
}

// TestASeriesOfTheReleasedVersionKeepsItsMeaning follows series from the released version's checkpoint and from
// the tail of its log, through a checkpoint of this version, and through an export by each version.
func TestASeriesOfTheReleasedVersionKeepsItsMeaning(t *testing.T) {
	t.Parallel()
	r := rig.New(t, nil)
	old := released.serve(r)
	old.awaitReady()
	publishRereadSeries(r, "checkpointed")
	r.AwaitTruncated()
	old.stop()

	old = released.serve(r, "--trim-after", "1h")
	old.awaitReady()
	publishRereadSeries(r, "tail")
	releasedExport := released.run(r, "export")
	old.process.Signal(os.Kill)
	old.process.Exit()
	r.DeleteLeases()

	upgraded := current.serve(r)
	upgraded.awaitReady()
	sendRereadSeries(r, 1, "checkpointed", "tail")
	r.AwaitTruncated()
	upgraded.stop()
	current.serve(r).awaitReady()
	sendRereadSeries(r, 2, "checkpointed", "tail")

	for _, c := range []struct {
		importer version
		export   string
		nextRun  int
	}{
		{current, releasedExport, 1},
		{released, releasedExport, 1},
		{current, current.run(r, "export"), 3},
	} {
		other := rig.New(t, nil)
		current.serve(other).awaitReady()
		c.importer.run(other, "import", writeFile(t, c.export))
		sendRereadSeries(other, c.nextRun, "tail")
	}
}
