package main

import (
	"context"
	"encoding/json"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
)

// coreSubjects has messages come due on a core subject each. A stream captures other subjects with
// the same first token, so that token does not tell the sidecar their route.
func coreSubjects(ctx context.Context, bed *testbed) (figures, error) {
	neighbour := natsjs.StreamConfig{Name: "NEIGHBOUR", Subjects: []string{"push.stored.>"}}
	if _, err := bed.js.CreateStream(ctx, neighbour); err != nil {
		return nil, err
	}
	count := bed.scaled(100_000)
	b := &batch{name: "user", root: "push.", uuids: true, count: count, subjects: count}
	subscriber, err := bed.conn.SubscribeSync(b.filter())
	if err != nil {
		return nil, err
	}
	var load period
	var calls float64
	o, err := runDueAtOnce(ctx, bed, b, func(ctx context.Context, _ *others) (err error) {
		calls, err = countAPICalls(ctx, bed, func() error { return receiveAll(ctx, subscriber, b) })
		load = periodSince(b.start)
		return err
	})
	if err != nil {
		return nil, err
	}
	return figures{coreP99: o.p99(load), coreCalls: calls}, nil
}

// receiveAll returns once a subscriber has had each message of a batch. It fails at a repeat.
func receiveAll(ctx context.Context, subscriber *nats.Subscription, b *batch) error {
	seen := make([]bool, b.count)
	for received := range b.count {
		msg, err := subscriber.NextMsgWithContext(ctx)
		if err != nil {
			return fmt.Errorf("the subscriber has %d of %d: %w", received, b.count, err)
		}
		j := b.jobOf(msg.Data)
		if seen[j.number] {
			return fmt.Errorf("%s was received twice", j.id())
		}
		seen[j.number] = true
	}
	return nil
}

// countAPICalls returns how many JetStream API calls the account makes while work runs.
func countAPICalls(ctx context.Context, bed *testbed, work func() error) (float64, error) {
	before, err := bed.js.AccountInfo(ctx)
	if err != nil {
		return 0, err
	}
	if err := work(); err != nil {
		return 0, err
	}
	after, err := bed.js.AccountInfo(ctx)
	if err != nil {
		return 0, err
	}
	return float64(after.API.Total - before.API.Total), nil
}

// unheardSubjects has messages come due on subjects with no subscriber, and watches their first
// attempts and their retries.
func unheardSubjects(ctx context.Context, bed *testbed) (figures, error) {
	d, _ := bed.peer.(delayer)
	count := bed.scaled(100_000)
	b := &batch{name: "user", root: "nobody.", uuids: true, count: count, subjects: count}
	length := bed.scaledTime(20 * time.Second)
	var calls float64
	o, err := runDueAtOnce(ctx, bed, b, func(ctx context.Context, _ *others) (err error) {
		calls, err = countAPICalls(ctx, bed, func() error { return sleepUntil(ctx, b.start.Add(length)) })
		return err
	})
	if err != nil {
		return nil, err
	}
	f := figures{unheardP99: o.p99(periodOf(b.start, length/4), periodOf(b.start, length)), unheardCalls: calls}
	return f, d.expectRefused(ctx, count)
}

// expectRefused requires that some messages are overdue, and that their targets have been tried.
func (d delayer) expectRefused(ctx context.Context, count int) error {
	reply, err := d.request(ctx, "status", "")
	if err != nil {
		return err
	}
	var status struct{ Overdue, Refusing int }
	if err := json.Unmarshal(reply, &status); err != nil {
		return err
	}
	if status.Overdue != count || status.Refusing == 0 {
		return fmt.Errorf("%d of %d are overdue, and %d targets refuse", status.Overdue, count, status.Refusing)
	}
	return nil
}

// slowProcessor has large bodies wait for a service that takes 1 s for each. To keep the run short,
// the service answers at once after a time.
func slowProcessor(ctx context.Context, bed *testbed) (figures, error) {
	d, _ := bed.peer.(delayer)
	count := bed.scaled(1200)
	b := &batch{name: "load", uuids: true, count: count, subjects: count, bodyBytes: 700_000}
	service, err := startSlowService(ctx, bed, time.Second)
	if err != nil {
		return nil, err
	}
	text := `processors: [{name: slow, subjects: ["` + b.filter() + `"], request: {subject: ` + slowSubject + `}}]`
	if err := d.setProcessors(ctx, text); err != nil {
		return nil, err
	}
	var slow period
	o, err := runDueAtOnce(ctx, bed, b, func(ctx context.Context, o *others) error {
		slow = periodOf(b.start, bed.scaledTime(8*time.Second))
		if err := sleepUntil(ctx, slow.to); err != nil {
			return err
		}
		service.hurry.Store(true)
		return awaitLoadStored(ctx, bed, b, o)
	})
	if err != nil {
		return nil, err
	}
	load, err := auditLoad(ctx, bed, b)
	if err != nil {
		return nil, err
	}
	if asked := int(service.asked.Load()); asked < count {
		return nil, fmt.Errorf("the processor's service was asked about %d of %d messages", asked, count)
	}
	if load.to.Before(slow.to) {
		slow = load
	}
	rate := float64(service.askedSlowly.Load()) / slow.length().Seconds()
	return figures{slowP99: o.p99(slow, load), slowRate: rate}, nil
}

const slowSubject = "slow.service"

// slowService keeps every message that a request processor asks about, after a delay.
type slowService struct {
	// hurry makes it answer at once.
	hurry       atomic.Bool
	asked       atomic.Int64
	askedSlowly atomic.Int64
}

func startSlowService(ctx context.Context, bed *testbed, delay time.Duration) (*slowService, error) {
	side, err := bed.newConnection(ctx)
	if err != nil {
		return nil, err
	}
	s := &slowService{}
	subscription, err := side.conn.Subscribe(slowSubject, func(msg *nats.Msg) {
		s.asked.Add(1)
		var takes time.Duration
		if !s.hurry.Load() {
			s.askedSlowly.Add(1)
			takes = delay
		}
		reply := msg.Reply
		time.AfterFunc(takes, func() {
			_ = side.conn.Publish(reply, []byte(`{"action":"keep"}`)) // the sidecar asks again
		})
	})
	if err != nil {
		return nil, err
	}
	if err := subscription.SetPendingLimits(-1, -1); err != nil {
		return nil, err
	}
	return s, side.conn.Flush()
}
