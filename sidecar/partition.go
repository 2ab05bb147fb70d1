package sidecar

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-delayer/delayer/internal/codec"
	"github.com/nats-delayer/delayer/internal/provision"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/jetstream"
	"github.com/nats-delayer/delayer/tracker"
)

// feedDepth is how many messages of the log may wait for a partition, and how many it applies
// before it looks at what is due.
const feedDepth = 512

// partition is the goroutine that owns one tracker. It follows the log from its start, claims the
// partition when that is free, and then dispatches. Other goroutines reach it only by its mail.
type partition struct {
	*session
	number int
	feed   chan jetstream.Stored
	mail   *wait.Mailbox[func()]
	// helpers are its appends and preparations.
	helpers sync.WaitGroup

	owning  atomic.Bool
	standby atomic.Pointer[string] // whose lease it waits for
	trouble atomic.Pointer[string] // why its record is not being stored

	tracker *tracker.Tracker
	// caughtUpAt is where the log ended at the start.
	caughtUpAt uint64
	// recordedBefore is the log time before which the cancels are in the bucket already.
	recordedBefore int64
	offered        *offer
	claimed        uint64 // the epoch of the last claim offered
	owner          *dispatcher
	draining       bool
	waiters        []func() bool
	failure        error
}

func (s *session) openPartition(ctx context.Context, number int) (p *partition, err error) {
	p = &partition{
		session: s, number: number, tracker: tracker.New(),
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
	alarm := time.NewTimer(0)
	defer alarm.Stop()

	for p.failure == nil {
		select {
		case <-ctx.Done():
			return nil
		case m := <-p.feed:
			p.apply(ctx, &m)
		case <-p.mail.Ready:
		case <-alarm.C:
		}
		for range len(p.feed) {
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
		wake := int64(tracker.Never)
		if p.owner == nil {
			p.tryClaim()
		} else {
			wake = p.owner.step()
		}
		if wake = min(wake, p.insist(ctx)); wake == tracker.Never {
			alarm.Stop()
		} else {
			alarm.Reset(time.Duration(wake - p.clock.now()))
		}
	}
	return p.failure
}

func (p *partition) apply(ctx context.Context, m *jetstream.Stored) {
	if p.failure != nil {
		return
	}
	if !m.Record {
		entry := p.entryOf(m)
		p.publishEffects(ctx, p.tracker.Apply(&entry))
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
	effects := p.tracker.ApplyRecord(m.Seq, m.Time, record)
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
func (p *partition) Inspect(ctx context.Context, after uint64, look func(*tracker.Tracker)) error {
	var recorded func() bool
	return p.await(ctx, func() bool {
		if recorded == nil && p.owner != nil {
			recorded = p.owner.settleNow()
		}
		if p.tracker.Applied() < after || recorded != nil && !recorded() && p.trouble.Load() == nil {
			return false
		}
		look(p.tracker)
		return true
	})
}

// Problem implements service.Partition.
func (p *partition) Problem() string {
	for _, problem := range []*string{p.trouble.Load(), p.unsafe.Load()} {
		if problem != nil {
			return *problem
		}
	}
	return ""
}

func (p *partition) notReady() string {
	switch trouble, holder := p.trouble.Load(), p.standby.Load(); {
	case trouble != nil:
		return *trouble
	case p.owning.Load():
		return ""
	case holder != nil:
		return fmt.Sprintf("standing by: instance %s holds partition %d", *holder, p.number)
	}
	return fmt.Sprintf("partition %d is reading the log", p.number)
}

// warn logs what can happen once for each message, at a bounded rate.
func (s *session) warn(msg string, attrs ...any) {
	if s.warnings.Allow() {
		s.logger.Warn(msg, attrs...)
	}
}
