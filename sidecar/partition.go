package sidecar

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-delayer/delayer/internal/archive"
	"github.com/nats-delayer/delayer/internal/codec"
	"github.com/nats-delayer/delayer/internal/provision"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/jetstream"
	"github.com/nats-delayer/delayer/tracker"
)

// partition is the goroutine that owns one tracker. It loads a checkpoint and follows the log,
// claims the partition when that is free, and then dispatches. Other goroutines reach it only by its mail.
type partition struct {
	*session
	number int
	feed   chan jetstream.Stored
	loaded chan logPlace
	mail   *wait.Mailbox[func()]
	// helpers are its appends, fetches, preparations and chores.
	helpers sync.WaitGroup

	owning  atomic.Bool
	standby atomic.Pointer[string] // whose lease it waits for
	trouble atomic.Pointer[string] // why its record is not being stored
	stuck   atomic.Pointer[string] // why its checkpoint is not

	tracker *tracker.Tracker
	shelf   *archive.Shelf
	keeper  keeper
	// caughtUpAt is where the log ended at the start.
	caughtUpAt uint64
	// recordedBefore is the log time before which the cancels are in the bucket already.
	recordedBefore int64
	offered        *offer
	claimed        uint64 // the epoch of the last claim offered
	owner          *dispatcher
	// refused is set while the log has no room for the record in flight.
	refused            bool
	draining, scanning bool
	waiters            []func() bool
	failure            error
}

func (s *session) openPartition(ctx context.Context, number int) (p *partition, err error) {
	p = &partition{
		session: s, number: number, loaded: make(chan logPlace, 1),
		feed: make(chan jetstream.Stored, feedDepth), mail: wait.NewMailbox[func()](),
	}
	if p.caughtUpAt, err = s.log.Last(ctx, number, ""); err != nil {
		return nil, err
	}
	p.recordedBefore, err = s.bucket.Recorded(ctx, number)
	return p, err
}

func (p *partition) run(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer p.helpers.Wait()
	defer stop()
	if err := p.load(ctx); err != nil {
		return err
	}
	alarm := time.NewTimer(0)
	defer alarm.Stop()

	for p.failure == nil {
		feed := p.feed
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
		for waiting := len(p.feed); waiting > 0 && !p.shelf.Overfull(); waiting-- {
			m := <-p.feed
			p.apply(ctx, &m)
		}
		for _, errand := range p.mail.Take() {
			errand()
		}
		if p.failure != nil {
			break
		}
		p.waiters = slices.DeleteFunc(p.waiters, func(done func() bool) bool { return done() })
		wake := p.keep(ctx)
		if p.owner == nil {
			p.tryClaim()
		} else {
			wake = min(wake, p.owner.step())
		}
		if wake = min(wake, p.insist(ctx)); wake == tracker.Never {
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

func (p *partition) apply(ctx context.Context, m *jetstream.Stored) {
	if weight := feedWeight(m); weight > 0 {
		p.feeding.Release(weight)
	}
	if p.failure != nil {
		return
	}
	if !m.Record {
		p.applyEntry(ctx, m)
		return
	}
	record, err := codec.DecodeRecord(m.Data)
	switch {
	case errors.Is(err, codec.ErrForeign):
		p.warn("ignoring a message on a partition's record subject that is not a record", "partition", p.number, "seq", m.Seq)
		record = &tracker.Record{}
	case err != nil:
		// Going on without it could send again what it settled.
		p.failure = provision.Unusable("the record at sequence %d of stream %s %w", m.Seq, p.names.LogStream(), err)
		return
	}
	if p.tracker.RecordNeedsPast(record) && !p.awaitPast(ctx) {
		return
	}
	effects := p.tracker.ApplyRecord(m.Seq, p.clock.warp.Shift(m.Time), record)
	p.shelf.Note(m.Time, effects)
	p.onRecord(ctx, record, effects.Released)
	p.publishEffects(ctx, effects)
}

// await returns once done, which runs on the partition's goroutine, has reported true.
// done is not running when await returns.
func (p *partition) await(ctx context.Context, done func() bool) error {
	var mu sync.Mutex
	finished := make(chan struct{})
	p.mail.Put(func() {
		p.waiters = append(p.waiters, func() bool {
			mu.Lock()
			defer mu.Unlock()
			if ctx.Err() != nil {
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
		mu.Lock()
		defer mu.Unlock()
		return ctx.Err()
	}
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
