package e2e

import (
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// runningWithPages returns a running sidecar with six messages on three body pages. The log still has them.
func runningWithPages(t *testing.T) (*rig.Rig, *rig.Sidecar) {
	t.Helper()
	r := rig.New(t, nil)
	r.Sidecar(onePartition).Stop()
	schedule(r, 0, 6, halfPage)
	r.Sidecar(onePartition).Stop()
	return r, r.Sidecar(onePartition)
}

// pageLosses are the ways to lose pages of bodies.
var pageLosses = map[string]func(r *rig.Rig){
	"all are purged": func(r *rig.Rig) { removals["purged"](r, rig.Pages) },
	"one is missing": func(r *rig.Rig) { damages["is missing"](r, rig.Pages, r.Subjects(rig.Pages, ">")[1]) },
	"one is corrupt": func(r *rig.Rig) { damages["is corrupt"](r, rig.Pages, r.Subjects(rig.Pages, ">")[1]) },
}

func TestBodiesThatTheLogStillHasAreDeliveredAndExportedWithoutTheirPages(t *testing.T) {
	cases := newConcurrentSubtests(t)
	defer cases.Wait()
	for name, lose := range pageLosses {
		cases.run(name, func(t *testing.T) {
			r, _ := runningWithPages(t)
			whole := comparableLines(t, exportOf(r))
			lose(r)
			rig.Equal(t, "the export is the same", comparableLines(t, exportOf(r)) == whole, true)
			deliverAndCheck(r, halfPage, upTo(6)...)
			awaitProblem(r, "of stream DELAYER_PAGES is", "read from the log")
		})
	}
}

func TestAPageThatIsCorruptAtAStartIsReadFromTheLog(t *testing.T) {
	t.Parallel()
	r, s := runningWithPages(t)
	s.Stop()
	pageLosses["one is corrupt"](r)
	r.Sidecar(onePartition)
	deliverAndCheck(r, halfPage, upTo(6)...)
}

func TestALostPageLosesOnlyWhatTheLogNoLongerHas(t *testing.T) {
	t.Parallel()
	r := rig.New(t, nil)
	r.Sidecar(onePartition).Stop()
	schedule(r, 0, 2, 20)
	first := r.Sidecar(trimming)
	r.AwaitTruncated()
	first.Stop()
	// The first interval of this sidecar merges all four onto one page, and the log keeps the last two.
	schedule(r, 2, 4, 20)
	before := r.State(rig.Pages).LastSeq
	r.Sidecar(sidecar.Config{TrimAfter: 3 * time.Second})
	r.Eventually("the page is written", func() bool { return r.State(rig.Pages).LastSeq > before })
	removals["purged"](r, rig.Pages)

	deliverAndCheck(r, 20, 2, 3)
	r.Publish("a", "", now, "Delayer-Move:0")
	rig.Contains(t, r.AwaitState("a", "0", client.StateDead).Error, "missing or corrupt")
}

func TestPurgedPagesAreWrittenAgainBeforeTheLogIsTruncated(t *testing.T) {
	t.Parallel()
	r := rig.New(t, nil)
	r.Sidecar(onePartition).Stop()
	// These are too large to be merged, so nothing but the truncation has a reason to look at their pages.
	schedule(r, 0, 40, halfPage)
	r.Sidecar(onePartition).Stop()
	s := r.Sidecar(sidecar.Config{TrimAfter: 3 * time.Second})
	removals["purged"](r, rig.Pages)

	r.AwaitTruncated()
	awaitProblem(r, "of stream DELAYER_PAGES is missing")
	s.Stop()
	r.Sidecar(frequentChecks)
	deliverAndCheck(r, halfPage, 0, 17, 39)
}

func TestAPurgedIndexIsMadeAgainFromALogThatIsWhole(t *testing.T) {
	t.Parallel()
	r, s := runningWithPages(t)
	r.PublishAll(2, func(i int) *nats.Msg { return rig.Msg("delay.a", "", "Delayer-Cancel:"+strconv.Itoa(i)) })
	removals["purged"](r, rig.Index)
	s.AwaitLog(waitingToStart)
	awaitProblem(r, "DELAYER_INDEX", "continuing from what the server has now")
	r.AwaitState("a", "1", client.StateCancelled)
	deliverAndCheck(r, halfPage, 2, 3)
	s.Stop()
	r.Sidecar(onePartition)
	deliverAndCheck(r, halfPage, 4, 5)
}
