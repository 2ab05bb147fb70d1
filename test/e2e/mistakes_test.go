package e2e

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/api"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

const (
	deadStream    = "DELAYER_DEAD"
	cancelStream  = "KV_DELAYER_CANCEL"
	controlStream = "KV_DELAYER_CONTROL"
)

// watchful looks at its streams each second.
var watchful = sidecar.Config{Partitions: 1, TrimAfter: time.Second}

// waiters are subtests that mostly wait, and so share one place among the parallel tests.
type waiters struct {
	sync.WaitGroup
	t *testing.T
}

func atOnce(t *testing.T) *waiters {
	t.Helper()
	t.Parallel()
	return &waiters{t: t}
}

func (w *waiters) run(name string, test func(*testing.T)) { w.Go(func() { w.t.Run(name, test) }) }

// awaitProblem returns once status has one with all the parts.
func awaitProblem(r *rig.Rig, parts ...string) {
	r.T.Helper()
	var last []string
	defer func() {
		if r.T.Failed() {
			r.T.Logf("the problems were %q", last)
		}
	}()
	r.Eventually("status says "+strings.Join(parts, " and "), func() bool {
		ctx, stop := context.WithTimeout(context.Background(), 5*time.Second)
		defer stop()
		status, _ := api.Call[api.StatusReply](ctx, r.Conn, "delayer.api.status", struct{}{})
		last = status.Problems
		return slices.ContainsFunc(last, func(problem string) bool {
			return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(problem, part) })
		})
	})
}

// requireStopped requires that a sidecar gives up, and that its error, status and doctor all have the cause.
func requireStopped(r *rig.Rig, s *rig.Sidecar, cause string) {
	r.T.Helper()
	rig.Contains(r.T, s.Failure(), cause)
	rig.Contains(r.T, r.CLI(1, "status"), "stopped at", cause)
	examine(r, r.URL).has("fault", "sidecars", cause)
}

var removals = map[string]func(r *rig.Rig, stream string){
	"deleted": func(r *rig.Rig, stream string) { rig.Must(0, r.JS.DeleteStream(r.Ctx(), stream))(r.T) },
	"purged":  func(r *rig.Rig, stream string) { rig.Must(0, r.Open(stream).Purge(r.Ctx()))(r.T) },
}

// slip is one removal of a stream, while a sidecar runs or while none does.
type slip struct {
	*rig.Rig
	first   *rig.Sidecar
	how     string
	running bool
}

func eachSlip(t *testing.T, test func(*testing.T, slip)) {
	t.Helper()
	cases := atOnce(t)
	defer cases.Wait()
	for how := range removals {
		for when, running := range map[string]bool{"running": true, "down": false} {
			cases.run(how+" while "+when, func(t *testing.T) {
				r := rig.New(t, nil)
				test(t, slip{r, r.Sidecar(watchful), how, running})
			})
		}
	}
}

// remove returns the sidecar that meets the loss.
func (s slip) remove(streams ...string) *rig.Sidecar {
	if !s.running {
		s.first.Stop()
	}
	for _, stream := range streams {
		removals[s.how](s.Rig, stream)
	}
	if s.running {
		return s.first
	}
	return s.Launch(s.Connect(s.URL), watchful)
}

// pend leaves two messages that only a checkpoint has.
func (s slip) pend() {
	schedule(s.Rig, 0, 2, 20)
	s.AwaitCut()
}

func TestALogThatIsLostWithMessagesPendingStopsWithItsCause(t *testing.T) {
	eachSlip(t, func(_ *testing.T, s slip) {
		s.pend()
		const cause = "DELAYER_LOG was deleted, purged or restored to before"
		if sidecar := s.remove(rig.Log); s.running {
			sidecar.AwaitLog(cause)
			awaitProblem(s.Rig, cause, "restore the streams")
		} else {
			requireStopped(s.Rig, sidecar, cause)
		}
	})
}

func TestALogThatIsLostWithNothingPendingIsNamedAndBegunAgain(t *testing.T) {
	eachSlip(t, func(_ *testing.T, s slip) {
		if s.running {
			s.first.Stop()
			s.first = s.Sidecar(watchful)
		}
		s.remove(rig.Log).AwaitLog("what was published after that is lost")
		awaitProblem(s.Rig, "DELAYER_LOG", "is lost")
		schedule(s.Rig, 0, 1, 20)
		collect(s.Rig, 20, 0)
	})
}

func TestLostPagesAreNamedAndTheirMessagesDeadLettered(t *testing.T) {
	eachSlip(t, func(t *testing.T, s slip) {
		s.pend()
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

func TestALostIndexIsNamedWhileThereIsTimeToExport(t *testing.T) {
	eachSlip(t, func(t *testing.T, s slip) {
		s.pend()
		sidecar := s.remove(rig.Index)
		if !s.running {
			requireStopped(s.Rig, sidecar, "has no checkpoint")
			return
		}
		sidecar.AwaitLog("DELAYER_INDEX was deleted or purged")
		awaitProblem(s.Rig, "DELAYER_INDEX was deleted or purged", "delayer export")
		collect(s.Rig, 20, 0)
		s.AwaitState("a", "0", client.StateDelivered)
		// Long enough for a checkpoint to be tried.
		rig.Until(time.Now().Add(2 * watchful.TrimAfter))
		rig.Equal(t, "exported", exportedIDs(t, exportOf(s.Rig)), "1")
	})
}

func TestADeadLetterStreamThatIsDeletedIsNamedAndMadeAgain(t *testing.T) {
	eachSlip(t, func(_ *testing.T, s slip) {
		if sidecar := s.remove(deadStream); s.how == "deleted" {
			sidecar.AwaitLog("the dead letters with it")
			awaitProblem(s.Rig, "DELAYER_DEAD was deleted", "made again")
		}
		s.Publish("a", "malformed")
		s.Watch(deadStream).Expect("malformed")
	})
}

func TestLostBlocksStopTheSidecarUntilTheyArePutAgain(t *testing.T) {
	eachSlip(t, func(t *testing.T, s slip) {
		rig.Must(s.Bucket().Put(s.Ctx(), "block.tag.red", nil))(t)
		s.Eventually("the block is witnessed", func() bool { return len(s.Subjects(rig.Index, "_DELAYER.witness.>")) == 1 })
		inbox, sidecar := s.Listen("a"), s.remove(cancelStream)
		s.Publish("a", "blocked", now, "Delayer-Tags:red")
		requireStopped(s.Rig, sidecar, "bucket DELAYER_CANCEL was deleted or purged")

		for _, key := range []string{"block.tag.red", "intact"} {
			rig.Must(s.Bucket().Put(s.Ctx(), key, []byte("yes")))(t)
		}
		s.EndLeases()
		last := s.Sidecar(watchful)
		s.Publish("a", "flows", now)
		inbox.Expect("flows")
		last.Stop()
		rig.Contains(t, s.CLI(1, "status"), "delayer doctor")
	})
}

func TestLostProcessorsLetNothingOutUnprocessed(t *testing.T) {
	eachSlip(t, func(t *testing.T, s slip) {
		apply(s.Rig, stamping("old"))
		sidecar := s.remove(controlStream)
		sidecar.AwaitLog("stored versions")
		awaitProblem(s.Rig, "stored versions", "apply")
		if s.running {
			rig.Equal(t, "the stamp", stamp(s.Rig), "old")
			s.CLI(0, "processors", "clear")
			rig.Equal(t, "the stamp", stamp(s.Rig), "")
			return
		}
		inbox := s.Listen("a")
		s.Publish("a", "", now)
		awaitProblem(s.Rig, "nothing leaves")
		apply(s.Rig, stamping("new"))
		rig.Equal(t, "the stamp", inbox.Next().Header.Get("Stamp"), "new")
	})
}

func TestBucketsWithNoBlocksOrProcessorsAreMadeAgain(t *testing.T) {
	eachSlip(t, func(_ *testing.T, s slip) {
		s.pend()
		if sidecar := s.remove(cancelStream, controlStream); s.running || s.how == "deleted" {
			sidecar.AwaitLog("was deleted")
			awaitProblem(s.Rig, "KV_DELAYER_C", "was deleted")
		}
		collect(s.Rig, 20, 0, 1)
	})
}

func TestAnUnsafeEditOfAnyStreamIsNamedUntilItIsUndone(t *testing.T) {
	cases := atOnce(t)
	defer cases.Wait()
	aging := func(c *natsjs.StreamConfig) { c.MaxAge = time.Hour }
	for stream, c := range map[string]struct {
		setting string
		edit    func(*natsjs.StreamConfig)
	}{
		rig.Log: {"max_age", aging}, rig.Pages: {"max_age", aging}, rig.Index: {"max_age", aging},
		deadStream:    {"max_msg_size", func(c *natsjs.StreamConfig) { c.MaxMsgSize = 10 }},
		cancelStream:  {"max_msgs_per_subject", func(c *natsjs.StreamConfig) { c.MaxMsgsPerSubject = 1 }},
		controlStream: {"subjects", func(c *natsjs.StreamConfig) { c.Subjects = append(c.Subjects, "more") }},
	} {
		cases.run(stream, func(t *testing.T) {
			r := rig.New(t, nil)
			s, before := r.Sidecar(watchful), r.Open(stream).CachedInfo().Config
			r.Edit(stream, c.edit)
			rig.Contains(t, s.AwaitLog("unsafe shape"), stream, c.setting)
			awaitProblem(r, stream, c.setting, "nats stream edit")
			rig.Contains(t, failureOf(r, watchful), stream, c.setting)
			rig.Must(r.JS.UpdateStream(r.Ctx(), before))(t)
			r.AwaitEmpty()
		})
	}
}

func TestATargetThatIsDeletedOrEditedIsNamedAndItsMessagesWait(t *testing.T) {
	cases := atOnce(t)
	defer cases.Wait()
	for name, harm := range map[string]func(*rig.Rig){
		"deleted": func(r *rig.Rig) { removals["deleted"](r, orders.Name) },
		"sealed":  func(r *rig.Rig) { r.Edit(orders.Name, func(c *natsjs.StreamConfig) { c.Sealed = true }) },
		"narrowed": func(r *rig.Rig) {
			r.Edit(orders.Name, func(c *natsjs.StreamConfig) { c.Subjects = []string{"orders.b"} })
		},
	} {
		cases.run(name, func(t *testing.T) {
			r := rig.New(t, nil)
			r.Stream(orders)
			s := r.Sidecar(single)
			r.Publish("orders.a", "before", now, "Delayer-Id:before")
			r.AwaitState("orders.a", "before", client.StateDelivered)
			removals["purged"](r, orders.Name)
			harm(r)
			r.Publish("orders.a", "waits", now, "Delayer-Id:x")
			s.AwaitLog("a target refuses")
			s.Stop()
			r.Sidecar(single)
			r.AwaitRefused("orders.a", "x")
			rig.Equal(t, "what refuses", r.Status().Refusals[0].Subject, "orders.a")
			_ = r.JS.DeleteStream(r.Ctx(), orders.Name) // it may be gone
			r.Stream(orders)
			r.Watch(orders.Name).Expect("waits")
		})
	}
}

func TestAQuotaThatIsReachedIsNamedAndLosesNothing(t *testing.T) {
	cases := atOnce(t)
	defer cases.Wait()
	for whose, start := range map[string]func(*testing.T) *rig.Rig{
		"account": func(t *testing.T) *rig.Rig { return withAccount(t, "jetstream: {max_file: 1MB}") },
		"server": func(t *testing.T) *rig.Rig {
			return rig.New(t, func(o *server.Options) { o.JetStreamMaxStore = 1 << 20 })
		},
	} {
		for when, running := range map[string]bool{"running": true, "down": false} {
			cases.run("the "+whose+"'s while "+when, func(t *testing.T) {
				r := start(t)
				s, inbox := r.Sidecar(single), r.Listen("a")
				r.Stream(orders)
				if !running {
					s.Stop()
				}
				r.Publish("a", "kept", "Delayer-In:2s")
				for size := 1 << 18; size > 0; size /= 2 {
					for full := false; !full; {
						_, err := r.JS.PublishMsg(r.Ctx(), &nats.Msg{Subject: "orders.a", Data: make([]byte, size)})
						full = api.IsFull(err)
					}
				}
				if !running {
					s = r.Launch(r.Connect(r.URL), single)
				}
				s.AwaitLog("resource")
				awaitProblem(r, "nothing leaves", "resource")
				removals["purged"](r, orders.Name)
				inbox.Expect("kept")
				r.AwaitEmpty()
			})
		}
	}
}

func TestAServerRestoredFromABackupGoesOnFromThere(t *testing.T) {
	cases := atOnce(t)
	defer cases.Wait()
	for when, running := range map[string]bool{"running": true, "down": false} {
		cases.run(when, func(t *testing.T) {
			r, backup := rig.New(t, nil), filepath.Join(t.TempDir(), "store")
			whileStopped := func(from, to string) {
				r.Server.Stop()
				rig.Must(0, os.RemoveAll(to))(t)
				rig.Must(0, os.CopyFS(to, os.DirFS(from)))(t)
				r.StartServer()
			}
			r.Stream(orders)
			s := r.Sidecar(watchful)
			r.Publish("orders.a", "in the backup", inHour, "Delayer-Id:x")
			r.AwaitCut()
			whileStopped(r.Options.StoreDir, backup)
			r.Publish("orders.a", "", now, "Delayer-Move:x")
			r.Publish("orders.a", "since", inHour, "Delayer-Id:y")
			r.AwaitState("orders.a", "x", client.StateDelivered)
			if !running {
				s.Stop()
			}
			if whileStopped(backup, r.Options.StoreDir); running {
				s.AwaitLog("restored to an earlier state")
				awaitProblem(r, "DELAYER_LOG", "restored to an earlier state")
			} else {
				r.Sidecar(watchful).AwaitLog("last_record=")
			}
			r.AwaitState("orders.a", "x", client.StatePending)
			r.Publish("orders.a", "", now, "Delayer-Move:x")
			r.AwaitState("orders.a", "x", client.StateDelivered)
			rig.Equal(t, "stored and pending", [2]int{int(r.State(orders.Name).Msgs), r.Status().Pending}, [2]int{1, 0})
		})
	}
}
