package e2e

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/budget"
	"github.com/nats-delayer/delayer/internal/ops/doctor"
	"github.com/nats-delayer/delayer/sidecar"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

const deadLetters = "DELAYER_DEAD"

func TestFullStorageDropsTheOldestOfAFloodOfDeadLetters(t *testing.T) {
	r := bare(t)
	s := r.Sidecar(sidecar.Config{Partitions: 1, MaxBytes: int64(budget.Min)})
	limit := r.Open(deadLetters).CachedInfo().Config.MaxBytes
	awaitLetters := func(count int) {
		r.Eventually("the dead letters are stored", func() bool { return r.State(deadLetters).LastSeq == uint64(count) })
	}

	// Stored whole, the second letter would take the first and itself out of the stream.
	r.Publish("orders", "small")
	r.Publish("orders", strings.Repeat("x", int(limit)))
	awaitLetters(2)
	rig.Equal(t, "the letters kept", r.State(deadLetters).Msgs, 2)
	rig.Equal(t, "the size of the body", r.Last(deadLetters, "delayer.dead.orders").Header.Get("Delayer-Error-Dropped"), fmt.Sprint(limit))
	rig.Contains(t, r.CLI(0, "dead", "show", "2"), "no_schedule", "was dropped")
	rig.Contains(t, r.CLI(1, "dead", "retry", "2", "--in", "0s"), "its body is lost")

	const flood = 100
	for range flood {
		r.Eventually("the log takes the message", func() bool {
			_, err := r.JS.Publish(t.Context(), "delay.orders", randomBytes(8<<10))
			return err == nil
		})
	}
	awaitLetters(2 + flood)
	rig.Equal(t, "whether the oldest were dropped", r.State(deadLetters).FirstSeq > 1, true)
	inbox := r.Listen("orders")
	r.Publish("orders", "good", now)
	inbox.Expect("good")

	awaitProblem(r, "DELAYER_DEAD is nearly full", "drops its oldest", "delayer dead purge")
	s.Stop()
	doctorInProcess(r, r.URL).has(doctor.Warning, "limits", "drops its oldest", "delayer dead purge")
}

func TestFullStorageDeliversWhileTheDeadLetterStreamRefuses(t *testing.T) {
	r := bare(t)
	s := r.Sidecar(sidecar.Config{Partitions: 1})
	r.Edit(deadLetters, func(c *natsjs.StreamConfig) { c.MaxBytes = 10_000 })
	const flood = 500
	r.PublishAll(flood, func(int) *nats.Msg { return rig.Msg("delay.orders", "no schedule") })
	awaitProblem(r, "DELAYER_DEAD is nearly full", "wait among the pending")

	// The target rejects each run, and the run's dead letter does not fit either.
	r.Stream(natsjs.StreamConfig{Name: "ORDERS", Subjects: []string{"orders"}, MaxMsgSize: 1000})
	stored := r.Watch("ORDERS")
	r.Publish("orders", strings.Repeat("x", 2000), "Delayer-Cron:@every 10ms", "Delayer-Count:1", "Delayer-Id:series")
	rig.Contains(t, r.AwaitRefused("orders", "series"), "ORDERS")
	r.Publish("orders", "good", now)
	stored.Expect("good")
	rig.Equal(t, "the warnings that the stream is full", strings.Count(s.String(), "is nearly full"), 1)
	rig.Equal(t, "whether each refusal is a warning", strings.Count(s.String(), "subject=delayer.dead.>") > 1, false)

	r.Edit(deadLetters, func(c *natsjs.StreamConfig) { c.MaxBytes = -1 })
	r.Eventually("every dead letter is stored", func() bool { return r.State(deadLetters).Msgs == flood+1 })
}

// With no limit of their own, the dead letters stay until an operator removes them.
func TestFullStorageDeliversThroughAFloodOfDeadLetters(t *testing.T) {
	t.Parallel()
	for _, limit := range storageLimits {
		t.Run(string(limit), func(t *testing.T) {
			f := newFullRig(t, limit, false)
			f.serve()
			var runs atomic.Int64
			rig.Must(f.Conn.Subscribe("tick", func(*nats.Msg) { runs.Add(1) }))(t)
			f.Publish("tick", "", "Delayer-Cron:@every 100ms", "Delayer-Id:series")
			publisher := f.flood("delay.due", largeOnMany)
			publisher.awaitFull()
			defer func() {
				if t.Failed() {
					t.Logf("the series: %+v\nthe status: %+v", f.Get("tick", "series"), f.Status())
				}
			}()

			goal := runs.Load() + 200
			publisher.await("the series has run", func() int { return int(goal - runs.Load()) })
			publisher.stop()
			f.Eventually("the dead letters are purged, and a schedule is taken", func() bool {
				rig.Must(0, f.Open(deadLetters).Purge(t.Context()))(t)
				_, err := f.JS.PublishMsg(t.Context(), rig.Msg("delay.orders", "", inHour))
				return err == nil
			})
		})
	}
}

func TestFullStorageKeepsVersionsOfProcessorsFromTheRoomOfLeases(t *testing.T) {
	r := bare(t)
	const control, limit = "KV_DELAYER_CONTROL", 100_000
	config := sidecar.Config{Partitions: 1}
	s := r.Sidecar(config)
	r.Edit(control, func(c *natsjs.StreamConfig) { c.MaxBytes = limit })
	apply := func(exit, version, size int) string {
		text := "# " + strings.Repeat("x", size) + "\n" + processorsFile(fmt.Sprintf("name: v%d, filter: 'true'", version))
		return r.CLI(exit, "processors", "apply", tempFile(t, "rules.yaml", []byte(text)))
	}
	versions := func() int { return len(r.Subjects(control, "$KV.DELAYER_CONTROL.processors.*")) }
	for version := range 5 {
		apply(0, version, limit/5)
	}
	rig.Equal(t, "the versions kept", versions(), 3)
	rig.Contains(t, apply(1, 9, limit*3/5), "does not fit", "--max-bytes")
	rig.Equal(t, "the versions kept after a refusal", versions(), 3)
	rig.Contains(t, r.CLI(0, "processors", "history"), "3")
	r.CLI(0, "processors", "rollback")

	s.Stop()
	r.Sidecar(config)
	inbox := r.Listen("orders")
	r.Publish("orders", "good", now)
	inbox.Expect("good")
}
