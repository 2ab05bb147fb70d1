package sidecar

import (
	"cmp"
	"context"
	"sync"

	"github.com/nats-delayer/delayer/internal/service"
	"github.com/nats-delayer/delayer/internal/tracker"
)

// await returns once done, which runs on the partition's goroutine, has reported true.
// done is not running when await returns.
func (p *partition) await(ctx context.Context, done func() bool) error {
	var mu sync.Mutex
	finished, abandoned := make(chan struct{}), false
	p.mail.Put(func() {
		p.waiters = append(p.waiters, func() bool {
			mu.Lock()
			defer mu.Unlock()
			if abandoned {
				return true
			}
			if !done() {
				return false
			}
			close(finished)
			return true
		})
	})
	select {
	case <-finished:
		return nil
	case <-ctx.Done():
	case <-p.ended:
	}
	mu.Lock()
	defer mu.Unlock()
	abandoned = true
	return cmp.Or[error](ctx.Err(), service.ErrMoved)
}

// Inspect implements service.Partition. It lets the settles in hand reach the log first, so that
// whoever has received a message is not told that it is still leaving.
func (p *partition) Inspect(ctx context.Context, after uint64, look func(*tracker.Tracker) (done bool)) error {
	var recorded func() bool
	var done bool
	if err := p.await(ctx, func() bool {
		if recorded == nil && p.owner != nil {
			recorded = p.owner.settleNow()
		}
		if p.tracker.Applied() < after || recorded != nil && !recorded() && p.trouble.Load() == nil && !p.shelf.Overfull() {
			return false
		}
		done = look(p.tracker)
		return true
	}); err != nil || done {
		return err
	}
	// One long look at a time. With every core busy, Go is slow to notice what the network has brought.
	if err := p.looking.Acquire(ctx, 1); err != nil {
		return err
	}
	defer p.looking.Release(1)
	return p.await(ctx, func() bool {
		if p.tracker.AwaitsPast() {
			p.keeper.wantsPast = true
			return false
		}
		if look(p.tracker) {
			return true
		}
		p.mail.Ready.Raise()
		p.scanning = true
		return false
	})
}
