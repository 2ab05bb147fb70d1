package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

const (
	deadStream    = "DELAYER_DEAD"
	cancelStream  = "KV_DELAYER_CANCEL"
	controlStream = "KV_DELAYER_CONTROL"
)

// frequentChecks configures a sidecar that checks its streams every second.
var frequentChecks = sidecar.Config{Partitions: 1, TrimAfter: time.Second}

// awaitProblem waits until the status has a problem that contains all of the parts.
func awaitProblem(r *rig.Rig, parts ...string) {
	r.T.Helper()
	r.AwaitStatus("status says "+strings.Join(parts, " and "), func(status api.StatusReply) bool {
		return slices.ContainsFunc(status.Problems, func(problem string) bool {
			return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(problem, part) })
		})
	})
}

func TestAnUnsafeEditOfAnyStreamIsNamedUntilItIsUndone(t *testing.T) {
	cases := newConcurrentSubtests(t)
	defer cases.Wait()
	aging := func(c *natsjs.StreamConfig) { c.MaxAge = time.Hour }
	for stream, c := range map[string]struct {
		setting string
		edit    func(*natsjs.StreamConfig)
	}{
		rig.Log:       {"max_age", aging},
		rig.Pages:     {"max_age", aging},
		rig.Index:     {"max_age", aging},
		deadStream:    {"max_msg_size", func(c *natsjs.StreamConfig) { c.MaxMsgSize = 10 }},
		cancelStream:  {"max_msgs_per_subject", func(c *natsjs.StreamConfig) { c.MaxMsgsPerSubject = 1 }},
		controlStream: {"subjects", func(c *natsjs.StreamConfig) { c.Subjects = append(c.Subjects, "more") }},
	} {
		cases.run(stream, func(t *testing.T) {
			r := rig.New(t, nil)
			s := r.Sidecar(frequentChecks)
			before := r.Open(stream).CachedInfo().Config
			r.Edit(stream, c.edit)
			rig.Contains(t, s.AwaitLog("unsafe settings"), stream, c.setting)
			awaitProblem(r, stream, c.setting, "nats stream edit")
			// The running sidecar continues, and only a new one refuses to start.
			const cannotRun = "cannot run"
			rig.Equal(t, "whether the sidecar logged that it cannot run", strings.Contains(s.String(), cannotRun), false)
			rig.Contains(t, failureOf(r, frequentChecks), cannotRun, stream, c.setting)
			rig.Must(r.JS.UpdateStream(r.Ctx(), before))(t)
			r.AwaitEmpty()
		})
	}
}

func TestATargetThatIsDeletedOrEditedIsNamedAndItsMessagesWait(t *testing.T) {
	cases := newConcurrentSubtests(t)
	defer cases.Wait()
	for name, damage := range map[string]func(*rig.Rig){
		"deleted": func(r *rig.Rig) { removals["deleted"](r, orders.Name) },
		"sealed":  func(r *rig.Rig) { r.Edit(orders.Name, func(c *natsjs.StreamConfig) { c.Sealed = true }) },
		"narrowed": func(r *rig.Rig) {
			r.Edit(orders.Name, func(c *natsjs.StreamConfig) { c.Subjects = []string{"orders.b"} })
		},
	} {
		cases.run(name, func(t *testing.T) {
			r := rig.New(t, nil)
			r.Stream(orders)
			s := r.Sidecar(onePartition)
			r.Publish("orders.a", "before", now, "Delayer-Id:before")
			r.AwaitState("orders.a", "before", client.StateDelivered)
			removals["purged"](r, orders.Name)
			damage(r)
			r.Publish("orders.a", "waits", now, "Delayer-Id:x")
			s.AwaitLog("a target refuses")
			s.Stop()
			r.Sidecar(onePartition)
			r.AwaitRefused("orders.a", "x")
			rig.Equal(t, "the refusing subject", r.Status().Refusals[0].Subject, "orders.a")
			_ = r.JS.DeleteStream(r.Ctx(), orders.Name) // it may be deleted already
			r.Stream(orders)
			r.Watch(orders.Name).Expect("waits")
		})
	}
}

// fillWithOrders publishes ever smaller orders, until even the smallest is refused.
func fillWithOrders(r *rig.Rig) {
	for size := 1 << 18; size > 0; {
		_, err := r.JS.PublishMsg(r.Ctx(), &nats.Msg{Subject: "orders.a", Data: make([]byte, size)})
		if api.IsFull(err) {
			size /= 2
		} else {
			rig.Must(0, err)(r.T)
		}
	}
}

func TestAQuotaThatIsReachedIsNamedAndLosesNothing(t *testing.T) {
	cases := newConcurrentSubtests(t)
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
				s := r.Sidecar(onePartition)
				inbox := r.Listen("a")
				r.Stream(orders)
				if !running {
					s.Stop()
				}
				r.Publish("a", "kept", "Delayer-In:2s")
				fillWithOrders(r)
				if !running {
					s = r.Launch(r.Connect(r.URL), onePartition)
				}
				r.AwaitStatus("the quota is named", func(status api.StatusReply) bool {
					fillWithOrders(r) // This takes the room of the ballast too.
					return strings.Contains(fmt.Sprint(status.Problems), "storage is full: the account or the server")
				})
				s.AwaitLog("storage is full")
				removals["purged"](r, orders.Name)
				inbox.Expect("kept")
				r.AwaitEmpty()
			})
		}
	}
}

func TestAServerRestoredFromABackupContinuesFromThere(t *testing.T) {
	cases := newConcurrentSubtests(t)
	defer cases.Wait()
	for when, running := range map[string]bool{"running": true, "down": false} {
		cases.run(when, func(t *testing.T) {
			r := rig.New(t, nil)
			backup := filepath.Join(t.TempDir(), "store")
			whileStopped := func(from, to string) {
				r.Server.Stop()
				rig.Must(0, os.RemoveAll(to))(t)
				rig.Must(0, os.CopyFS(to, os.DirFS(from)))(t)
				r.StartServer()
			}
			r.Stream(orders)
			s := r.Sidecar(frequentChecks)
			r.Publish("orders.a", "in the backup", inHour, "Delayer-Id:x")
			r.AwaitTruncated()
			whileStopped(r.Options.StoreDir, backup)
			r.Publish("orders.a", "", now, "Delayer-Move:x")
			r.Publish("orders.a", "since", inHour, "Delayer-Id:y")
			r.AwaitState("orders.a", "x", client.StateDelivered)
			if !running {
				s.Stop()
			}
			whileStopped(backup, r.Options.StoreDir)
			if running {
				s.AwaitLog("restored to an earlier state")
				awaitProblem(r, "DELAYER_LOG", "restored to an earlier state")
			} else {
				r.Sidecar(frequentChecks).AwaitLog("last_record=")
			}
			r.AwaitState("orders.a", "x", client.StatePending)
			r.Publish("orders.a", "", now, "Delayer-Move:x")
			r.AwaitState("orders.a", "x", client.StateDelivered)
			rig.Equal(t, "stored and pending", [2]int{int(r.State(orders.Name).Msgs), r.Status().Pending}, [2]int{1, 0})
		})
	}
}
