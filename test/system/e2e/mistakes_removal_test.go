package e2e

import (
	"testing"
	"time"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// requireStopped requires that the sidecar stops with an error, and that the error, the status
// command and the doctor all name the cause.
func requireStopped(r *rig.Rig, s *rig.Sidecar, cause string) {
	r.T.Helper()
	rig.Contains(r.T, s.Failure(), cause)
	rig.Contains(r.T, r.CLI(1, "status"), "stopped at", cause)
	doctorInProcess(r, r.URL).has("fault", "sidecars", cause)
}

// removals are the ways to lose a stream's messages by mistake.
var removals = map[string]func(r *rig.Rig, stream string){
	"deleted": func(r *rig.Rig, stream string) { rig.Must(0, r.JS.DeleteStream(r.Ctx(), stream))(r.T) },
	"purged":  func(r *rig.Rig, stream string) { rig.Must(0, r.Open(stream).Purge(r.Ctx()))(r.T) },
}

// removalCase is one way to lose a stream: it is deleted or purged, while a sidecar runs or while
// none does.
type removalCase struct {
	*rig.Rig
	first   *rig.Sidecar // the sidecar that ran before the removal
	how     string       // a key of removals
	running bool         // whether first is still running at the removal
}

// eachRemovalCase runs the test as a subtest for every removalCase, each on its own server.
func eachRemovalCase(t *testing.T, test func(*testing.T, removalCase)) {
	t.Helper()
	cases := newConcurrentSubtests(t)
	defer cases.Wait()
	for how := range removals {
		for when, running := range map[string]bool{"running": true, "down": false} {
			cases.run(how+" while "+when, func(t *testing.T) {
				r := rig.New(t, nil)
				test(t, removalCase{r, r.Sidecar(frequentChecks), how, running})
			})
		}
	}
}

// remove deletes or purges the streams. It returns the sidecar that will notice the loss, which is
// a new one unless c.running is set.
func (c removalCase) remove(streams ...string) *rig.Sidecar {
	if !c.running {
		c.first.Stop()
	}
	for _, stream := range streams {
		removals[c.how](c.Rig, stream)
	}
	if c.running {
		return c.first
	}
	return c.Launch(c.Connect(c.URL), frequentChecks)
}

// scheduleAndTruncate schedules two messages, and waits until the log is truncated so that only a
// checkpoint has them.
func (c removalCase) scheduleAndTruncate() {
	schedule(c.Rig, 0, 2, 20)
	c.AwaitTruncated()
}

func TestALogThatIsLostWithMessagesPendingStopsWithItsCause(t *testing.T) {
	eachRemovalCase(t, func(_ *testing.T, c removalCase) {
		c.scheduleAndTruncate()
		const cause = "DELAYER_LOG was deleted, purged or restored to before"
		sidecar := c.remove(rig.Log)
		if c.running {
			sidecar.AwaitLog(cause)
			awaitProblem(c.Rig, cause, "restore the streams")
		} else {
			requireStopped(c.Rig, sidecar, cause)
		}
	})
}

func TestALogThatIsLostWithNothingPendingIsNamedAndCreatedAgain(t *testing.T) {
	eachRemovalCase(t, func(_ *testing.T, c removalCase) {
		if c.running {
			c.first.Stop()
			c.first = c.Sidecar(frequentChecks)
		}
		c.remove(rig.Log).AwaitLog("what was published after that is lost")
		awaitProblem(c.Rig, "DELAYER_LOG", "is lost")
		schedule(c.Rig, 0, 1, 20)
		deliverAndCheck(c.Rig, 20, 0)
	})
}

func TestLostPagesAreNamedAndTheirMessagesDeadLettered(t *testing.T) {
	eachRemovalCase(t, func(t *testing.T, c removalCase) {
		c.scheduleAndTruncate()
		sidecar := c.remove(rig.Pages)
		if c.how == "deleted" {
			awaitProblem(c.Rig, "DELAYER_PAGES was deleted")
		}
		c.Publish("a", "", now, "Delayer-Move:0")
		rig.Equal(t, "the dead letter", c.Watch(deadStream).Next().Header.Get("Delayer-Error-Code"), "page_lost")
		sidecar.AwaitLog("DELAYER_PAGES is missing")
		awaitProblem(c.Rig, "DELAYER_PAGES is missing")
	})
}

func TestALostIndexStreamIsNamedWhileThereIsTimeToExport(t *testing.T) {
	eachRemovalCase(t, func(t *testing.T, c removalCase) {
		c.scheduleAndTruncate()
		sidecar := c.remove(rig.Index)
		if !c.running {
			requireStopped(c.Rig, sidecar, "has no checkpoint")
			return
		}
		sidecar.AwaitLog("DELAYER_INDEX was deleted or purged")
		awaitProblem(c.Rig, "DELAYER_INDEX was deleted or purged", "delayer export")
		deliverAndCheck(c.Rig, 20, 0)
		c.AwaitState("a", "0", client.StateDelivered)
		// Wait long enough for the sidecar to attempt a checkpoint.
		rig.SleepUntil(time.Now().Add(2 * frequentChecks.TrimAfter))
		rig.Equal(t, "exported", exportedIDs(t, exportOf(c.Rig)), "1")
	})
}

func TestADeadLetterStreamThatIsDeletedIsNamedAndMadeAgain(t *testing.T) {
	eachRemovalCase(t, func(_ *testing.T, c removalCase) {
		sidecar := c.remove(deadStream)
		if c.how == "deleted" {
			sidecar.AwaitLog("the dead letters with it")
			awaitProblem(c.Rig, "DELAYER_DEAD was deleted", "an empty one is created")
		}
		c.Publish("a", "malformed")
		c.Watch(deadStream).Expect("malformed")
	})
}

func TestLostBlocksStopTheSidecarUntilTheyArePutAgain(t *testing.T) {
	eachRemovalCase(t, func(t *testing.T, c removalCase) {
		rig.Must(c.Bucket().Put(c.Ctx(), "block.tag.red", nil))(t)
		c.Eventually("the loss marker is stored", func() bool { return len(c.Subjects(rig.Index, "_DELAYER.witness.>")) == 1 })
		inbox := c.Listen("a")
		sidecar := c.remove(cancelStream)
		c.Publish("a", "blocked", now, "Delayer-Tags:red")
		requireStopped(c.Rig, sidecar, "bucket DELAYER_CANCEL was deleted or purged")

		for _, key := range []string{"block.tag.red", "intact"} {
			rig.Must(c.Bucket().Put(c.Ctx(), key, []byte("yes")))(t)
		}
		c.DeleteLeases()
		last := c.Sidecar(frequentChecks)
		c.Publish("a", "flows", now)
		inbox.Expect("flows")
		last.Stop()
		rig.Contains(t, c.CLI(1, "status"), "delayer doctor")
	})
}

func TestLostProcessorsLetNothingOutUnprocessed(t *testing.T) {
	eachRemovalCase(t, func(t *testing.T, c removalCase) {
		apply(c.Rig, stamping("old"))
		sidecar := c.remove(controlStream)
		sidecar.AwaitLog("stored versions")
		awaitProblem(c.Rig, "stored versions", "apply")
		if c.running {
			rig.Equal(t, "the stamp", stamp(c.Rig), "old")
			rig.Equal(t, "the answer", c.CLI(0, "processors", "clear"), "version 1 runs on 1 instance\n")
			rig.Equal(t, "the stamp", stamp(c.Rig), "")
			return
		}
		inbox := c.Listen("a")
		c.Publish("a", "", now)
		awaitProblem(c.Rig, "deliveries are paused")
		apply(c.Rig, stamping("new"))
		rig.Equal(t, "the stamp", inbox.Next().Header.Get("Stamp"), "new")
	})
}

func TestBucketsWithNoBlocksOrProcessorsAreMadeAgain(t *testing.T) {
	eachRemovalCase(t, func(_ *testing.T, c removalCase) {
		c.scheduleAndTruncate()
		sidecar := c.remove(cancelStream, controlStream)
		if c.running || c.how == "deleted" {
			sidecar.AwaitLog("was deleted")
			awaitProblem(c.Rig, "KV_DELAYER_C", "was deleted")
		}
		deliverAndCheck(c.Rig, 20, 0, 1)
	})
}
