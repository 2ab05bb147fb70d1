package e2e

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nats-delayer/delayer/client"
	"github.com/nats-delayer/delayer/test/internal/rig"
)

// traffic schedules numbered messages without a pause, asks after some, and cancels others as they come due.
type traffic struct {
	r       *rig.Rig
	group   *errgroup.Group
	failed  context.Context
	ending  atomic.Bool
	count   atomic.Int64
	results sync.Map
}

func startTraffic(r *rig.Rig) *traffic {
	tr, ctx := &traffic{r: r}, r.T.Context()
	tr.group, tr.failed = errgroup.WithContext(ctx)
	tr.group.SetLimit(16)
	tr.group.Go(func() error {
		ticker := time.NewTicker(2 * time.Millisecond)
		defer ticker.Stop()
		for i := 0; !tr.ending.Load() && tr.failed.Err() == nil; i++ {
			<-ticker.C
			due := time.Now().Add(30 * time.Millisecond)
			if _, err := r.JS.PublishMsg(ctx, numbered(i, due)); err != nil {
				return err
			}
			if tr.count.Add(1); i%3 == 0 {
				tr.group.Go(func() error { return tr.pester(ctx, i, due) })
			}
		}
		return nil
	})
	r.T.Cleanup(func() { _ = tr.group.Wait() })
	return tr
}

func (tr *traffic) pester(ctx context.Context, i int, due time.Time) (err error) {
	if i%2 == 0 {
		_, err = tr.r.Client.Get(ctx, loadSubject(i), strconv.Itoa(i))
	} else {
		rig.Until(due.Add(time.Duration(i%7-4) * 2 * time.Millisecond))
		var result client.Result
		result, err = tr.r.Client.Cancel(ctx, loadSubject(i), strconv.Itoa(i))
		tr.results.Store(i, result)
	}
	if err != nil {
		return fmt.Errorf("asking about message %d: %w", i, err)
	}
	return nil
}

// flow returns once each subject has had a few more messages.
func (tr *traffic) flow() {
	tr.r.T.Helper()
	until := tr.count.Load() + 4*loadSubjects
	tr.r.Eventually("the traffic has gone on", func() bool { return tr.count.Load() >= until || tr.failed.Err() != nil })
}

// end returns how many were scheduled, and which of them must have been delivered.
func (tr *traffic) end() (count int, wanted func(i int) bool) {
	tr.r.T.Helper()
	tr.ending.Store(true)
	rig.Must(0, tr.group.Wait())(tr.r.T)
	tr.r.AwaitEmpty()
	answers := map[any]int{}
	for _, result := range tr.results.Range {
		answers[result]++
	}
	if tr.r.T.Log(tr.count.Load(), answers); answers[client.Cancelled] == 0 || answers[client.TooLate] == 0 || answers[client.NotFound] > 0 {
		tr.r.T.Fatal("want both answers, and no other")
	}
	return int(tr.count.Load()), func(i int) bool {
		result, _ := tr.results.Load(i)
		return result != client.Cancelled
	}
}
