package e2e

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/ops/timewarp"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// outlastWindow waits for as long as counts as an outage, which is also longer than shortWindow.
func outlastWindow() { rig.SleepUntil(time.Now().Add(5 * shortWindow)) }

// syncPoint has the sizes of some streams' block files at the last sync before a power loss.
type syncPoint struct {
	r       *rig.Rig
	streams []string
	sizes   map[string]int64
}

func markSynced(r *rig.Rig, streams ...string) syncPoint {
	r.T.Helper()
	point := syncPoint{r: r, streams: streams, sizes: map[string]int64{}}
	for _, file := range point.files("*.blk") {
		point.sizes[file] = rig.Must(os.Stat(file))(r.T).Size()
	}
	return point
}

func (p syncPoint) files(pattern string) []string {
	var all []string
	for _, stream := range p.streams {
		directory := filepath.Join(p.r.Options.StoreDir, "jetstream", "$G", "streams", stream, "msgs")
		all = append(all, rig.Must(filepath.Glob(filepath.Join(directory, pattern)))(p.r.T)...)
	}
	return all
}

// losePower restarts the server with the block files cut back to the sync point. If the server's summary of
// a stream survives, it skips the lost sequences. Otherwise it uses them again.
func (p syncPoint) losePower(summarySurvives bool) {
	r := p.r
	r.T.Helper()
	r.Server.Stop()
	for _, file := range p.files("*.blk") {
		rig.Must(0, os.Truncate(file, p.sizes[file]))(r.T)
	}
	if !summarySurvives {
		for _, file := range p.files("index.db") {
			rig.Must(0, os.Remove(file))(r.T)
		}
	}
	r.StartServer()
	outlastWindow()
}

// stoppedWithTarget returns a deployment that has stopped cleanly, and the stream ORDERS with a short window.
func stoppedWithTarget(t *testing.T) *rig.Rig {
	t.Helper()
	r := rig.New(t, nil)
	r.Stream(orders)
	r.Edit(orders.Name, shortenWindow)
	r.Sidecar(onePartition).Stop()
	return r
}

// scheduleOrders schedules messages that are due at once, on orders.0 to orders.2.
func scheduleOrders(r *rig.Rig, from, to int) {
	r.T.Helper()
	r.PublishAll(to-from, func(i int) *nats.Msg {
		return rig.Msg("delay.orders."+strconv.Itoa(i%3), "", now, "Delayer-Id:"+strconv.Itoa(from+i))
	})
}

func awaitNothingPending(r *rig.Rig) api.StatusReply {
	r.T.Helper()
	r.AwaitStatus("nothing is pending", func(s api.StatusReply) bool { return s.Pending == 0 && s.Lag == 0 })
	return r.Status()
}

func TestDeliveriesThatTheLogHasLostAreNotStoredTwice(t *testing.T) {
	cases := newConcurrentSubtests(t)
	defer cases.Wait()
	for name, c := range map[string]struct {
		cut             []string
		summarySurvives bool
	}{
		"the log":                 {cut: []string{rig.Log}},
		"the log but its summary": {cut: []string{rig.Log}, summarySurvives: true},
		// What is left looks exactly like a clean stop, and only the target knows better.
		"all but the target": {cut: []string{rig.Log, rig.Index, rig.Pages, cancelStream, controlStream}},
	} {
		cases.run(name, func(t *testing.T) {
			r := stoppedWithTarget(t)
			scheduleOrders(r, 0, 300)
			r.Publish("orders.0", "will have expired", now, "Delayer-Expires:1h")
			r.Publish("orders.0", "will be blocked", now, "Delayer-Tags:red")
			r.Publish("orders.0", "malformed")
			r.Edit(deadStream, shortenWindow)
			synced := markSynced(r, c.cut...)
			lost := r.Sidecar(onePartition)
			r.AwaitEmpty()
			r.Watch(deadStream).Expect("malformed")
			lost.Stop()
			synced.losePower(c.summarySurvives)

			r.PublishAll(20, func(int) *nats.Msg { return rig.Msg("orders.1", "another publisher's") })
			scheduleOrders(r, 300, 330)
			rig.Must(r.Bucket().Put(r.Ctx(), "block.tag.red", nil))(t)
			r.Warp = &timewarp.Warp{}
			r.Warp.Jump(2 * time.Hour)
			r.Sidecar(onePartition)
			status := awaitNothingPending(r)
			rig.Equal(t, "stored", r.State(orders.Name).Msgs, 352)
			rig.Equal(t, "delivered", status.Ended["delivered"], 332)
			awaitProblem(r, "DELAYER_LOG has lost its end", "sync_interval")
			r.Publish("orders.0", "last")
			r.Watch(deadStream).Expect("malformed", "last")
		})
	}
}

func TestTheNextOwnerGoesOnLookingForLostDeliveries(t *testing.T) {
	t.Parallel()
	r := stoppedWithTarget(t)
	scheduleOrders(r, 0, 30)
	synced := markSynced(r, rig.Log)
	lost := r.Sidecar(onePartition)
	r.AwaitEmpty()
	lost.Stop()
	synced.losePower(false)

	// This owner stops before it has looked for anything, and leaves a record that is later than the deliveries.
	proxy := r.Proxy()
	proxy.Drop(func(subject string) bool { return subject == "$JS.API.STREAM.MSG.GET.ORDERS" })
	r.Launch(r.Connect(proxy.URL), onePartition).AwaitLog("msg=dispatching")
	proxy.Sever()
	r.DeleteLeases()
	r.Sidecar(onePartition)
	awaitNothingPending(r)
	rig.Equal(t, "stored", r.State(orders.Name).Msgs, 30)
}

func TestCancelsThatTheLogHasLostApplyAgainFromTheBucket(t *testing.T) {
	cases := newConcurrentSubtests(t)
	defer cases.Wait()
	for name, summarySurvives := range map[string]bool{"sequences are used again": false, "sequences are skipped": true} {
		cases.run(name, func(t *testing.T) {
			r := stoppedWithTarget(t)
			r.Publish("orders.a", "overdue", now, "Delayer-Id:overdue")
			r.Publish("orders.a", "later", inHour, "Delayer-Id:later", "Delayer-Tags:red")
			r.Publish("orders.a", "reused", inHour, "Delayer-Id:reused")
			r.Publish("orders.a", "series", "Delayer-Cron:0 0 1 1 *", "Delayer-Id:yearly")
			run := "yearly@" + strconv.Itoa(time.Now().UTC().Year()+1) + "-01-01T00:00:00Z"
			synced := markSynced(r, rig.Log)
			r.Publish("orders.a", "lost with its cancel", inHour, "Delayer-Id:lost")
			r.Publish("orders.a", "", "Delayer-Cancel:overdue", "Delayer-Cancel:reused", "Delayer-Cancel:lost",
				"Delayer-Cancel:"+run, "Delayer-Cancel-Tag:red")
			r.Sidecar(onePartition).Stop()
			synced.losePower(summarySurvives)

			r.Publish("orders.a", "has the lost sequence", inHour, "Delayer-Id:lost")
			r.Publish("orders.a", "scheduled again", inHour, "Delayer-Id:reused")
			s := r.Sidecar(onePartition)
			awaitProblem(r, "DELAYER_LOG has lost what it stored after", "the cancels that the bucket still had (4) apply again")
			for id, want := range map[string]client.State{
				"overdue": client.StateCancelled, "later": client.StateCancelled, run: client.StateCancelled,
				"yearly": client.StatePending, "reused": client.StatePending, "lost": client.StatePending,
			} {
				rig.Equal(t, id, r.Get("orders.a", id).State, want)
			}
			rig.Equal(t, "stored", r.State(orders.Name).Msgs, 0)
			s.Stop()
			r.Sidecar(onePartition)
			rig.Equal(t, "the problems of the next start", strings.Join(r.Status().Problems, "; "), "")
		})
	}
}

func TestALogThatIsCutToBeforeItsFirstCheckpointIsReplayed(t *testing.T) {
	r := bare(t)
	first := r.Sidecar(onePartition)
	schedule(r, 0, 2, 20)
	synced := markSynced(r, rig.Log)
	schedule(r, 2, 4, 20)
	r.Get("a", "3")
	first.Stop()
	synced.losePower(true)
	state := r.State(rig.Log)
	rig.Equal(t, "the server has skipped sequences", state.LastSeq > state.Msgs, true)

	r.Sidecar(onePartition)
	awaitProblem(r, "ahead of the log")
	rig.Equal(t, "pending", r.Status().Pending, 2)
	deliverAndCheck(r, 20, 0, 1)
}

func TestABacklogAfterAnOrdinaryOutageCostsFewReads(t *testing.T) {
	t.Parallel()
	r := stoppedWithTarget(t)
	// These are delivered so shortly before the backlog is due that their times alone do not rule them out.
	first := r.Sidecar(onePartition)
	scheduleOrders(r, 0, 600)
	r.AwaitEmpty()
	first.Stop()
	scheduleOrders(r, 600, 3600)
	outlastWindow()

	reads := r.Reads(orders.Name)
	r.Sidecar(onePartition)
	r.AwaitEmpty()
	rig.Equal(t, "stored", r.State(orders.Name).Msgs, 3600)
	count := reads()
	t.Logf("the target was read %d times", count)
	rig.Equal(t, "at most 60 reads", count <= 60, true)
}

func TestAnOverdueMessageThatNeverLeftCanBeCancelled(t *testing.T) {
	t.Parallel()
	r := stoppedWithTarget(t)
	r.Publish("orders.a", "held", now, "Delayer-Id:x")
	outlastWindow()
	gate := newBatchGate()
	r.Sidecar(sidecar.Config{Partitions: 1, Processors: chainOf(t, gate.process)})
	rig.Receive(t, "the message to be chosen", gate.reached)
	rig.Equal(t, "the answer", r.Cancel("orders.a", "x"), client.Cancelled)
	close(gate.open)
	r.Publish("orders.a", "next", now)
	r.Watch(orders.Name).Expect("next")
}

func TestALoginThatMayNotSearchStillDeliversOverdueMessages(t *testing.T) {
	t.Parallel()
	r := rig.New(t, func(o *server.Options) {
		denied := &server.SubjectPermission{Deny: []string{"$JS.API.STREAM.MSG.GET.ORDERS"}}
		o.Users = []*server.User{
			{Username: "admin", Password: "p"},
			{Username: "denied", Password: "p", Permissions: &server.Permissions{Publish: denied}},
		}
	}, asAdmin)
	r.Stream(orders)
	r.Edit(orders.Name, shortenWindow)
	config := sidecar.Config{Partitions: 1, RetryFor: time.Millisecond}
	r.Sidecar(config, asAdmin).Stop()
	scheduleOrders(r, 0, 300)
	r.PublishAll(1, func(int) *nats.Msg { return rig.Msg("orders.0", "another publisher's") })
	outlastWindow()

	r.Sidecar(config, nats.UserInfo("denied", "p")).AwaitLog("sent without a full search")
	r.AwaitEmpty()
	rig.Equal(t, "stored and dead", [2]uint64{r.State(orders.Name).Msgs, r.State(deadStream).Msgs}, [2]uint64{301, 0})
}
