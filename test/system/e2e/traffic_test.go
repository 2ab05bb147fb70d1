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

// traffic schedules a numbered message every 2 ms. It looks some of them up, and cancels others
// just as they come due. Call startTraffic, then flow as often as needed, then end.
type traffic struct {
	r        *rig.Rig
	group    *errgroup.Group
	failed   context.Context // done once a goroutine of group has failed
	stopping atomic.Bool
	count    atomic.Int64 // how many messages have been scheduled
	results  sync.Map     // from a message's number to the client.Result of its cancel
}

func startTraffic(r *rig.Rig) *traffic {
	tr := &traffic{r: r}
	ctx := r.T.Context()
	tr.group, tr.failed = errgroup.WithContext(ctx)
	tr.group.SetLimit(16)
	tr.group.Go(func() error {
		ticker := time.NewTicker(2 * time.Millisecond)
		defer ticker.Stop()
		for i := 0; !tr.stopping.Load() && tr.failed.Err() == nil; i++ {
			<-ticker.C
			due := time.Now().Add(30 * time.Millisecond)
			if _, err := r.JS.PublishMsg(ctx, numbered(i, due)); err != nil {
				return err
			}
			tr.count.Add(1)
			if i%3 == 0 {
				tr.group.Go(func() error { return tr.getOrCancel(ctx, i, due) })
			}
		}
		return nil
	})
	r.T.Cleanup(func() { _ = tr.group.Wait() })
	return tr
}

// getOrCancel looks message i up if i is even. Otherwise it cancels the message close to its due time.
func (tr *traffic) getOrCancel(ctx context.Context, i int, due time.Time) (err error) {
	if i%2 == 0 {
		_, err = tr.r.Client.Get(ctx, loadSubject(i), strconv.Itoa(i))
	} else {
		rig.SleepUntil(due.Add(time.Duration(i%7-4) * 2 * time.Millisecond))
		var result client.Result
		result, err = tr.r.Client.Cancel(ctx, loadSubject(i), strconv.Itoa(i))
		tr.results.Store(i, result)
	}
	if err != nil {
		return fmt.Errorf("asking about message %d: %w", i, err)
	}
	return nil
}

// flow waits until a few more messages have been scheduled on each subject.
func (tr *traffic) flow() {
	tr.r.T.Helper()
	until := tr.count.Load() + 4*loadSubjects
	tr.r.Eventually("the traffic has continued", func() bool { return tr.count.Load() >= until || tr.failed.Err() != nil })
}

// end stops the traffic and waits until nothing is pending. It returns how many messages were
// scheduled, and which of them must have been delivered.
func (tr *traffic) end() (count int, wanted func(i int) bool) {
	tr.r.T.Helper()
	tr.stopping.Store(true)
	rig.Must(0, tr.group.Wait())(tr.r.T)
	tr.r.AwaitEmpty()
	answers := map[any]int{}
	for _, result := range tr.results.Range {
		answers[result]++
	}
	tr.r.T.Log(tr.count.Load(), answers)
	if answers[client.Cancelled] == 0 || answers[client.TooLate] == 0 || answers[client.NotFound] > 0 {
		tr.r.T.Fatal("want some cancels answered cancelled, some too_late, and none not_found")
	}
	return int(tr.count.Load()), func(i int) bool {
		result, _ := tr.results.Load(i)
		return result != client.Cancelled
	}
}
