package sidecar

import (
	"cmp"
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/jetstream"
	"github.com/nats-delayer/delayer/sidecar/internal/checkpoint"
	"github.com/nats-delayer/delayer/sidecar/internal/service"
	"github.com/nats-delayer/delayer/tracker"
)

// partition is the goroutine that owns one tracker. It loads a checkpoint and follows the log,
// claims the partition when that is granted, and then dispatches. Other goroutines reach it only by its mail.
type partition struct {
	*session
	number int
	turn   turn
	// stop ends the turn. ended is closed then.
	stop  context.CancelFunc
	ended <-chan struct{}
	feed  feed
	mail  *wait.Mailbox[func()]
	// helpers are its appends, fetches, preparations and chores.
	helpers goroutines

	// current is set once it has read the log as far as that went at the start.
	current, owning atomic.Bool
	trouble         atomic.Pointer[string] // why its record is not being stored
	stuck           atomic.Pointer[string] // why its checkpoint is not

	tracker *tracker.Tracker
	shelf   *checkpoint.Shelf
	keeper  keeper
	tally   tally
	// caughtUpAt is where the log ended at the start.
	caughtUpAt uint64
	// recordedBefore is the log time before which the cancels are in the bucket already.
	recordedBefore int64
	offered        *offer
	claimed        uint64 // the epoch of the last claim offered
	owner          *dispatcher
	// refused is set while the log has no room for the record in flight.
	refused                     bool
	granted, draining, scanning bool
	waiters                     []func() bool
	failure                     error
}

// loadPartition builds the tracker from the partition's checkpoint.
func (s *session) loadPartition(ctx context.Context, number int, turn turn, stop context.CancelFunc) (p *partition, err error) {
	// While it is being dispatched there is no hurry, and the other partitions need the cores.
	if turn.OwnedElsewhere() {
		if err := s.loading.Acquire(ctx, 1); err != nil {
			return nil, err
		}
		defer s.loading.Release(1)
	}
	p = &partition{session: s, number: number, turn: turn, stop: stop, ended: ctx.Done(), mail: wait.NewMailbox[func()](), helpers: &sync.WaitGroup{}}
	if p.recordedBefore, err = s.bucket.Recorded(ctx, p.number); err != nil {
		return nil, err
	}
	if p.shelf, err = checkpoint.Load(ctx, checkpoint.Config{
		Log: p.log, Partition: p.number, Budget: p.pageBudget, OnDamage: p.onDamage, Aside: func(work checkpoint.Work) { p.aside(ctx, work) },
	}); err != nil {
		return nil, err
	}
	p.tracker, p.feed.messages = p.shelf.Tracker(), make(chan jetstream.Stored, feedDepth)
	seq, stamp := p.shelf.Position()
	p.feed.last.Store(&logPlace{seq, stamp})
	p.caughtUpAt, err = s.log.Last(ctx, p.number, "")
	return p, err
}

func (p *partition) close() {
	p.stop()
	p.disown()
	p.helpers.Wait()
	p.emptyFeed()
	p.shelf.Close()
}

func (p *partition) run(ctx context.Context) error {
	defer p.close()
	p.helpers.Go(func() { p.attend(ctx) })
	alarm := time.NewTimer(0)
	defer alarm.Stop()

	for p.failure == nil && ctx.Err() == nil {
		feed := p.feed.messages
		if p.shelf.Overfull() {
			feed = nil
		}
		select {
		case <-ctx.Done():
			return nil
		case m := <-feed:
			p.apply(ctx, &m)
		case <-p.mail.Ready:
		case <-alarm.C:
		}
		if wake := p.advance(ctx); wake == tracker.Never {
			alarm.Stop()
		} else {
			alarm.Reset(time.Duration(wake - p.clock.now()))
		}
		if p.scanning {
			p.scanning = false
			runtime.Gosched()
		}
	}
	return p.failure
}

// advance takes in what has come, starts what is due, and returns when to be called again at the latest.
func (p *partition) advance(ctx context.Context) (wake int64) {
	for waiting := len(p.feed.messages); waiting > 0 && !p.shelf.Overfull(); waiting-- {
		m := <-p.feed.messages
		p.apply(ctx, &m)
	}
	for _, errand := range p.mail.Take() {
		errand()
	}
	if p.count(); p.failure != nil || ctx.Err() != nil {
		return tracker.Never
	}
	p.waiters = slices.DeleteFunc(p.waiters, func(done func() bool) bool { return done() })
	wake = p.keep(ctx)
	if p.owner == nil {
		p.tryClaim()
	} else {
		wake = min(wake, p.owner.step())
	}
	return min(wake, p.insist(ctx))
}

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
