package e2e

import (
	"testing"
	"time"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// requireStopped requires that the sidecar stops with an error, and that the error, "delayer
// status" and the doctor all name the cause.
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
// a new one unless s.running is set.
func (s removalCase) remove(streams ...string) *rig.Sidecar {
	if !s.running {
		s.first.Stop()
	}
	for _, stream := range streams {
		removals[s.how](s.Rig, stream)
	}
	if s.running {
		return s.first
	}
	return s.Launch(s.Connect(s.URL), frequentChecks)
}

// scheduleAndTruncate schedules two messages, and waits until the log is truncated so that only a
// checkpoint has them.
func (s removalCase) scheduleAndTruncate() {
	schedule(s.Rig, 0, 2, 20)
	s.AwaitCut()
}

func TestALogThatIsLostWithMessagesPendingStopsWithItsCause(t *testing.T) {
	eachRemovalCase(t, func(_ *testing.T, s removalCase) {
		s.scheduleAndTruncate()
		const cause = "DELAYER_LOG was deleted, purged or restored to before"
		sidecar := s.remove(rig.Log)
		if s.running {
			sidecar.AwaitLog(cause)
			awaitProblem(s.Rig, cause, "restore the streams")
		} else {
			requireStopped(s.Rig, sidecar, cause)
		}
	})
}

func TestALogThatIsLostWithNothingPendingIsNamedAndCreatedAgain(t *testing.T) {
	eachRemovalCase(t, func(_ *testing.T, s removalCase) {
		if s.running {
			s.first.Stop()
			s.first = s.Sidecar(frequentChecks)
		}
		s.remove(rig.Log).AwaitLog("what was published after that is lost")
		awaitProblem(s.Rig, "DELAYER_LOG", "is lost")
		schedule(s.Rig, 0, 1, 20)
		deliverAndCheck(s.Rig, 20, 0)
	})
}

func TestLostPagesAreNamedAndTheirMessagesDeadLettered(t *testing.T) {
	eachRemovalCase(t, func(t *testing.T, s removalCase) {
		s.scheduleAndTruncate()
		sidecar := s.remove(rig.Pages)
		if s.how == "deleted" {
			awaitProblem(s.Rig, "DELAYER_PAGES was deleted")
		}
		s.Publish("a", "", now, "Delayer-Move:0")
		rig.Equal(t, "the dead letter", s.Watch(deadStream).Next().Header.Get("Delayer-Error-Code"), "page_lost")
		sidecar.AwaitLog("DELAYER_PAGES is missing")
		awaitProblem(s.Rig, "DELAYER_PAGES is missing")
	})
}

func TestALostIndexStreamIsNamedWhileThereIsTimeToExport(t *testing.T) {
	eachRemovalCase(t, func(t *testing.T, s removalCase) {
		s.scheduleAndTruncate()
		sidecar := s.remove(rig.Index)
		if !s.running {
			requireStopped(s.Rig, sidecar, "has no checkpoint")
			return
		}
		sidecar.AwaitLog("DELAYER_INDEX was deleted or purged")
		awaitProblem(s.Rig, "DELAYER_INDEX was deleted or purged", "delayer export")
		deliverAndCheck(s.Rig, 20, 0)
		s.AwaitState("a", "0", client.StateDelivered)
		// Wait long enough for the sidecar to attempt a checkpoint.
		rig.Until(time.Now().Add(2 * frequentChecks.TrimAfter))
		rig.Equal(t, "exported", exportedIDs(t, exportOf(s.Rig)), "1")
	})
}

func TestADeadLetterStreamThatIsDeletedIsNamedAndMadeAgain(t *testing.T) {
	eachRemovalCase(t, func(_ *testing.T, s removalCase) {
		sidecar := s.remove(deadStream)
		if s.how == "deleted" {
			sidecar.AwaitLog("the dead letters with it")
			awaitProblem(s.Rig, "DELAYER_DEAD was deleted", "made again")
		}
		s.Publish("a", "malformed")
		s.Watch(deadStream).Expect("malformed")
	})
}

func TestLostBlocksStopTheSidecarUntilTheyArePutAgain(t *testing.T) {
	eachRemovalCase(t, func(t *testing.T, s removalCase) {
		rig.Must(s.Bucket().Put(s.Ctx(), "block.tag.red", nil))(t)
		s.Eventually("the loss marker is stored", func() bool { return len(s.Subjects(rig.Index, "_DELAYER.witness.>")) == 1 })
		inbox := s.Listen("a")
		sidecar := s.remove(cancelStream)
		s.Publish("a", "blocked", now, "Delayer-Tags:red")
		requireStopped(s.Rig, sidecar, "bucket DELAYER_CANCEL was deleted or purged")

		for _, key := range []string{"block.tag.red", "intact"} {
			rig.Must(s.Bucket().Put(s.Ctx(), key, []byte("yes")))(t)
		}
		s.EndLeases()
		last := s.Sidecar(frequentChecks)
		s.Publish("a", "flows", now)
		inbox.Expect("flows")
		last.Stop()
		rig.Contains(t, s.CLI(1, "status"), "delayer doctor")
	})
}

func TestLostProcessorsLetNothingOutUnprocessed(t *testing.T) {
	eachRemovalCase(t, func(t *testing.T, s removalCase) {
		apply(s.Rig, stamping("old"))
		sidecar := s.remove(controlStream)
		sidecar.AwaitLog("stored versions")
		awaitProblem(s.Rig, "stored versions", "apply")
		if s.running {
			rig.Equal(t, "the stamp", stamp(s.Rig), "old")
			rig.Equal(t, "the answer", s.CLI(0, "processors", "clear"), "version 1 runs on 1 instance\n")
			rig.Equal(t, "the stamp", stamp(s.Rig), "")
			return
		}
		inbox := s.Listen("a")
		s.Publish("a", "", now)
		awaitProblem(s.Rig, "deliveries are paused")
		apply(s.Rig, stamping("new"))
		rig.Equal(t, "the stamp", inbox.Next().Header.Get("Stamp"), "new")
	})
}

func TestBucketsWithNoBlocksOrProcessorsAreMadeAgain(t *testing.T) {
	eachRemovalCase(t, func(_ *testing.T, s removalCase) {
		s.scheduleAndTruncate()
		sidecar := s.remove(cancelStream, controlStream)
		if s.running || s.how == "deleted" {
			sidecar.AwaitLog("was deleted")
			awaitProblem(s.Rig, "KV_DELAYER_C", "was deleted")
		}
		deliverAndCheck(s.Rig, 20, 0, 1)
	})
}
