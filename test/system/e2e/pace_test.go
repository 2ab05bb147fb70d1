package e2e

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/internal/wire/api"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/delayertest"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// toCore saves the sidecar a lookup for each of many subjects.
const toCore = "Delayer-Delivery:core"

// releaseBacklog schedules messages while their subjects are paused, and then resumes them. It returns a
// time at which none of the messages had left.
func releaseBacklog(r *rig.Rig, pattern string, count int, nth func(i int) *nats.Msg) (resumed time.Time) {
	r.T.Helper()
	rig.Must(0, r.Client.Pause(r.Ctx(), pattern))(r.T)
	for i := 0; i < count; i += 20 {
		r.PublishAll(min(20, count-i), func(n int) *nats.Msg { return nth(i + n) })
	}
	r.AwaitStatus("the sidecars have read the backlog", func(s api.StatusReply) bool { return s.Pending == count })
	resumed = time.Now()
	rig.Must(r.Client.Resume(r.Ctx(), pattern))(r.T)
	return resumed
}

func awaitReason(r *rig.Rig, subject, id, reason string) {
	r.T.Helper()
	r.Await(subject, id, "told: "+reason, func(m client.Message) bool { return strings.Contains(m.Error, reason) })
}

func TestASlowCoreSubscriberGetsAllOfALargeBacklog(t *testing.T) {
	t.Parallel()
	const count = 300
	r := rig.New(t, nil)
	r.Sidecar(sidecar.Config{})
	conn := r.Connect(r.URL)
	sub := rig.Must(conn.SubscribeSync("scans"))(t)
	rig.Must(0, conn.Flush())(t)

	body := strings.Repeat("x", 500_000)
	resumed := releaseBacklog(r, "scans", count, func(i int) *nats.Msg {
		return rig.Msg("delay.scans", body, "Delayer-In:0s", "Delayer-Id:"+strconv.Itoa(i))
	})
	for i := range count {
		rig.SleepUntil(resumed.Add(time.Duration(i) * time.Second / 20))
		msg := rig.Must(sub.NextMsg(rig.Timeout))(t)
		rig.Equal(t, "the next ID", msg.Header.Get("Delayer-Id"), strconv.Itoa(i))
	}
}

// A busy machine can only make a backlog slower, so the bounds in this test always hold.
func TestThePaceCoversAllSubjectsPartitionsAndInstances(t *testing.T) {
	t.Parallel()
	const count, perSecond = 450, 100
	for name, c := range map[string]struct {
		config   sidecar.Config
		subjects int
		body     string
	}{
		"tiny messages": {sidecar.Config{CoreRate: perSecond, CoreByteRate: -1}, count, "x"},
		"bytes":         {sidecar.Config{CoreRate: -1, CoreByteRate: perSecond * 2000}, 12, strings.Repeat("x", 2000)},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t, nil)
			c.config.Partitions = 4
			r.Sidecar(c.config)
			r.Sidecar(c.config)
			r.AwaitPartitionCounts(2, 2)
			inbox := r.Listen("user.*")

			resumed := releaseBacklog(r, "user.*", count, func(i int) *nats.Msg {
				return rig.Msg(fmt.Sprint("delay.user.", i%c.subjects), c.body, "Delayer-In:0s", toCore)
			})
			// One second of the pace is saved up, light traffic has half a second more, and a turn is a quarter.
			const head = 2 * time.Second
			for arrived := 1; arrived <= count; arrived++ {
				inbox.Next()
				if took := time.Since(resumed); float64(arrived) > (took+head).Seconds()*perSecond {
					t.Fatalf("%d messages arrived within %v, at a pace of %d a second", arrived, took, perSecond)
				}
			}
			if written := r.State("DELAYER_LOG").LastSeq - count; written > count/3 {
				t.Errorf("%d messages took %d records", count, written)
			}
		})
	}
}

func TestABacklogThatWaitsForThePaceHoldsUpNothingElse(t *testing.T) {
	t.Parallel()
	r := rig.New(t, nil)
	r.Sidecar(sidecar.Config{Partitions: 1, CoreRate: 3, RetryFor: time.Millisecond})
	r.Stream(natsjs.StreamConfig{Name: "ORDERS", Subjects: []string{"orders"}})
	bulk, light, orders := r.Listen("bulk.*"), r.Listen("light"), r.Watch("ORDERS")

	// At this pace, one turn for each of the subjects takes longer than any wait of the test.
	const count = 400
	releaseBacklog(r, "bulk.*", count, func(i int) *nats.Msg {
		return rig.Msg(fmt.Sprint("delay.bulk.", i), "", "Delayer-In:0s", "Delayer-Id:m", toCore)
	})
	awaitReason(r, "bulk.200", "m", "waits for the pace")

	r.PublishAll(count, func(int) *nats.Msg {
		return rig.Msg("delay.orders", "stored", "Delayer-In:0s", "Delayer-Delivery:stream")
	})
	for range count {
		orders.Expect("stored")
	}
	r.PublishAll(count, func(int) *nats.Msg { return rig.Msg("delay.bulk.200", "no due time") })
	r.Eventually("the dead letters are stored", func() bool { return r.State("DELAYER_DEAD").Msgs >= count })
	// The start of the backlog took what light traffic had saved up. That is back after a few turns.
	for range 10 {
		bulk.Next()
	}
	r.Publish("light", "ahead", "Delayer-In:0s", toCore)
	light.Expect("ahead")

	rig.Equal(t, "the result of a cancel", r.Cancel("bulk.200", "m"), client.Cancelled)
	rig.Equal(t, "refusing targets", r.Status().Refusing, 0)
	rig.Equal(t, "dead letters", r.State("DELAYER_DEAD").Msgs, count)
}

func TestSubjectsWithNoSubscriberDoNotUseUpThePace(t *testing.T) {
	t.Parallel()
	r := rig.New(t, nil)
	r.Sidecar(sidecar.Config{Partitions: 1, CoreByteRate: 10})
	// Each message takes minutes of that pace.
	const count = 5
	r.PublishAll(count, func(i int) *nats.Msg {
		return rig.Msg(fmt.Sprint("delay.gone.", i), strings.Repeat("x", 2000), "Delayer-In:0s", toCore)
	})
	r.Eventually("every subject has been tried", func() bool { return r.Status().Refusing == count })
}

func TestAdvanceDoesNotWaitForThePace(t *testing.T) {
	t.Parallel()
	env := delayertest.Start(t, func(c *sidecar.Config) { c.CoreRate = 1 })
	sub := rig.Must(env.Conn.SubscribeSync("mail.*"))(t)
	const count = 600
	due := rig.At(env.Now().Add(time.Hour))
	for i := range count {
		rig.Must(0, env.Conn.PublishMsg(rig.Msg(fmt.Sprint("delay.mail.", i%3), "", due, "Delayer-Expires:5m")))(t)
	}
	env.Advance(2 * time.Hour)
	arrived, _, _ := sub.Pending()
	rig.Equal(t, "messages", arrived, count)
}
