package e2e

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

func TestAFullLogRefusesPublishersLosesNothingAndRecovers(t *testing.T) {
	for name, limit := range map[string]func(*natsjs.StreamConfig){
		"bytes":    func(c *natsjs.StreamConfig) { c.MaxBytes = 40_000 },
		"messages": func(c *natsjs.StreamConfig) { c.MaxMsgs = 150 },
	} {
		t.Run(name, func(t *testing.T) {
			r := bare(t)
			r.Sidecar(sidecar.Config{Partitions: 4}).Stop()
			target := loadTarget(r)
			r.Edit(rig.Log, limit)
			stored := 0
			due := time.Now()
			store := func() error {
				_, err := r.Client.Schedule(r.Ctx(), loadSubject(stored), nil, client.At(due), client.ID(strconv.Itoa(stored)))
				if err == nil {
					stored++
				} else if !errors.Is(err, client.ErrUnavailable) {
					t.Fatal(err)
				}
				return err
			}
			err := store()
			for err == nil {
				err = store()
			}
			rig.Contains(t, err.Error(), "stream DELAYER_LOG is full", "nothing was stored")

			// The log has no room for the sidecar's claim. Once it has made room, fill the log
			// again several times over.
			r.Sidecar(sidecar.Config{})
			for full := stored; stored < 4*full; {
				r.Eventually("there is room", func() bool { return store() == nil })
			}
			r.AwaitEmpty()
			audit(r, target, stored, func(int) bool { return true })
		})
	}
}

func TestACancelThatTheLogHasNoRoomForSaysSo(t *testing.T) {
	r := bare(t)
	// Drop the sidecar's purges, or it would make room.
	proxy := r.Proxy()
	proxy.Drop(func(subject string) bool { return strings.Contains(subject, ".PURGE.") })
	r.Launch(r.Connect(proxy.URL), sidecar.Config{Partitions: 1}).AwaitLog("msg=dispatching")
	schedule(r, 0, 1, 1)
	r.Edit(rig.Log, func(c *natsjs.StreamConfig) { c.MaxBytes = int64(r.State(rig.Log).Bytes) + 1 })
	_, err := r.Client.Cancel(r.Ctx(), "a", strings.Repeat("long", 64))
	rig.Contains(t, fmt.Sprint(err), "stream DELAYER_LOG is full")
}

// The sidecar publishes the cancel again while it waits for the answer. By then the ID names another
// message, which must not be cancelled.
func TestACancelThatIsSlowToBeAnsweredAppliesOnce(t *testing.T) {
	r := bare(t)
	r.Sidecar(sidecar.Config{Partitions: 1})
	silent := r.Listen("a")
	entries := r.Listen("delay.a")
	r.Publish("a", "first", now, "Delayer-Id:x", "Delayer-Delivery:stream")
	attempt := silent.Next()
	answered := make(chan client.Result)
	go func() {
		reply, _ := api.Call[api.Reply](t.Context(), r.Conn, "delayer.api.cancel.a", api.CancelRequest{ID: "x"})
		answered <- client.Result(reply.Result)
	}()
	entries.Expect("first", "")
	r.Publish("a", "second", inHour, "Delayer-Id:x")
	for repeated := false; !repeated; {
		repeated = len(entries.Next().Data) == 0
	}
	rig.Must(0, attempt.Respond([]byte(`{"stream":"ANY","seq":1}`)))(t)
	rig.Equal(t, "result", rig.Receive(t, "the answer", answered), client.TooLate)
	rig.Equal(t, "the second message", r.Get("a", "x").State, client.StatePending)
}

func TestASidecarThatIsFarBehindReadsNoFurtherThanItCanStore(t *testing.T) {
	const count = 60
	const size = 400_000
	r := bare(t)
	r.Sidecar(sidecar.Config{Partitions: 1}).Stop()
	schedule(r, 0, count, size)
	r.Edit(rig.Pages, func(c *natsjs.StreamConfig) { c.MaxBytes = 1 })

	s := r.Launch(r.Connect(r.URL), sidecar.Config{})
	s.AwaitLog("no checkpoint can be written")
	// The sidecar may be loading the partition again, to try smaller checkpoints.
	var status api.StatusReply
	r.AwaitStatus("the problem of the checkpoint", func(reply api.StatusReply) bool {
		status = reply
		return strings.Contains(fmt.Sprint(status.Problems), "more room")
	})
	rig.Contains(t, fmt.Sprint(status.Problems), "DELAYER_PAGES")
	if held := status.Pending * size; held > 9<<20 || status.Lag == 0 {
		t.Fatalf("it holds %d bytes of bodies, with a lag of %d", held, status.Lag)
	}

	r.Edit(rig.Pages, func(c *natsjs.StreamConfig) { c.MaxBytes = -1 })
	s.AwaitLog("msg=dispatching")
	deliverAndCheck(r, size, 0, count/2, count-1)
	r.AwaitStatus("no problems", func(reply api.StatusReply) bool { return len(reply.Problems) == 0 })
}

// No checkpoint has marked these pages as unused, and no checkpoint can be written until they are
// deleted.
func TestUnusedOrAbandonedPagesAreDeletedWhenTheStreamIsFull(t *testing.T) {
	const size = 400_000
	r := bare(t)
	first := r.Sidecar(sidecar.Config{Partitions: 1})
	schedule(r, 0, 5, size)
	r.Get("a", "4")
	first.Stop()
	abandoned := fmt.Sprintf("_DELAYER.0.body.%d-killed-1.0.0", r.Last(rig.Index, manifests).Sequence)
	rig.Must(r.JS.Publish(r.Ctx(), abandoned, make([]byte, 2*size)))(t)
	r.Edit(rig.Pages, func(c *natsjs.StreamConfig) { c.MaxBytes = 12*size - size/2 })
	for i := range 5 {
		r.Publish("a", "", "Delayer-Cancel:"+strconv.Itoa(i))
	}
	schedule(r, 5, 16, size)

	second := r.Sidecar(sidecar.Config{})
	second.AwaitLog("no checkpoint can be written")
	r.Eventually("there is room", func() bool { return len(r.Status().Problems) == 0 })
	deliverAndCheck(r, size, 5, 15)
}

func TestTheLogIsNotTruncatedWhileThePagesAreUnsafe(t *testing.T) {
	r := bare(t)
	s := r.Sidecar(trimming)
	r.Edit(rig.Pages, func(c *natsjs.StreamConfig) { c.MaxAge = time.Hour })
	schedule(r, 0, 1, 10)
	s.AwaitLog(`the log was not truncated; trying again`)
	s.AwaitLog("unsafe settings")
	awaitProblem(r, "DELAYER_PAGES", "max_age", "the log is not truncated")
	rig.Equal(t, "subjects left in the log", len(r.Subjects(rig.Log, "_DELAYER.*.in.>")), 1)
	r.Edit(rig.Pages, func(c *natsjs.StreamConfig) { c.MaxAge = 0 })
	r.AwaitTruncated()
}

func TestPastTheIndexLimitNewMessagesAndHoldsAreRefused(t *testing.T) {
	r := bare(t)
	r.Serve("--partitions", "1", "--index-limit", " 2 kib").AwaitLog("msg=dispatching")
	dead := r.Watch("DELAYER_DEAD")
	schedule(r, 0, 30, 10)
	letter := dead.Next()
	rig.Equal(t, "code", letter.Header.Get("Delayer-Error-Code"), "too_many_pending")
	rig.Contains(t, letter.Header.Get("Delayer-Error"), "--index-limit of 2048 bytes")
	pending := r.Status().Pending
	rig.Equal(t, "the first refused message", string(letter.Data), bodyOf(pending, 10))

	r.Publish("a", "replaces", inHour, "Delayer-Id:0")
	rig.Equal(t, "a replacement", r.Get("a", "0").State, client.StatePending)
	_, err := r.Client.Cancel(r.Ctx(), "a", "1", client.Hold(time.Hour))
	rig.Contains(t, fmt.Sprint(err), "the cancel applied, but not its hold")
	rig.Equal(t, "the cancel", r.Get("a", "1").State, client.StateCancelled)
	deliverAndCheck(r, 10, 2, 3)
	r.Eventually("there is room again", func() bool {
		schedule(r, 40, 41, 10)
		return r.Get("a", "40").State == client.StatePending
	})
}
