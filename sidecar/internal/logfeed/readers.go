package logfeed

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/sidecar/internal/checkpoint"
	"github.com/nats-delayer/delayer/sidecar/internal/health"
)

const (
	// mergeDelay keeps the merging of readers clear of the handover that made it necessary.
	mergeDelay = 500 * time.Millisecond
	// pollInterval is how often the readers are looked at while a regrouping is waiting or under way.
	pollInterval = 20 * time.Millisecond
)

// Config is what Readers needs.
type Config struct {
	Streams checkpoint.Streams
	// Feeds returns the feeds of the partitions that are loaded, and whether more are loading.
	Feeds func() (feeds []*Feed, moreLoading bool)
	// Changed is raised whenever the result of Feeds changes.
	Changed wait.Signal
	// Slow is raised by a feed that has kept a reader waiting for too long.
	Slow wait.Signal
	// Isolated reports whether the instance has been out of touch since a time. The log may then have
	// been truncated past its consumers, which the server does not report.
	Isolated func(since time.Time) bool
	Warnings *health.Warnings
}

// Readers keeps every feed supplied by a reader. Its state belongs to the goroutine that calls Run.
//
// At rest there is one reader for all partitions, because the server checks each message against each
// consumer. A partition that would hold the others back is read apart from them: partitions that arrive
// share a reader while they catch up, and slow partitions get a reader of their own. The readers are merged
// again afterwards. Both changes are a [regrouping].
type Readers struct {
	config  Config
	running sync.WaitGroup
	// active has one reader for each feed.
	active []*reader

	// regrouping is nil unless one is under way.
	regrouping *regrouping
	// These are the earliest times for the next merge and the next split.
	mergeAfter time.Time
	splitAfter time.Time
}

// NewReaders returns readers that start when Run is called.
func NewReaders(config Config) *Readers { return &Readers{config: config} }

// Run reads the log until the context ends or a reader fails.
func (rs *Readers) Run(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer rs.running.Wait()
	defer stop()
	for {
		stable, err := rs.arrange(ctx, time.Now())
		if err != nil {
			return err
		}
		var poll <-chan time.Time
		slow := rs.config.Slow
		if !stable {
			poll = time.After(pollInterval)
			slow = nil
		}
		select {
		case <-ctx.Done():
			return nil
		case <-rs.config.Changed:
			rs.mergeAfter = time.Now().Add(mergeDelay)
		case <-slow:
		case <-poll:
		}
	}
}

// arrange takes one step toward the readers that the feeds need. It reports true if there is nothing to
// do until the feeds change, or one of them becomes slow.
func (rs *Readers) arrange(ctx context.Context, now time.Time) (stable bool, _ error) {
	feeds, moreLoading := rs.config.Feeds()
	feeds = slices.DeleteFunc(feeds, (*Feed).stopped)
	if err := rs.dropFinished(feeds); err != nil {
		return false, err
	}
	// The partitions of one move share a reader, so it waits for them all.
	unread := slices.DeleteFunc(slices.Clone(feeds), rs.hasReader)
	if len(unread) > 0 && !moreLoading {
		rs.active = append(rs.active, rs.start(ctx, unread, 0))
	}

	if rs.regrouping != nil {
		rs.continueRegrouping(now)
	}
	if rs.regrouping == nil && now.After(rs.splitAfter) {
		rs.regrouping = rs.startSplit(ctx, now)
	}
	if rs.regrouping == nil && now.After(rs.mergeAfter) && !moreLoading {
		rs.regrouping = rs.startMerge(ctx, now)
	}
	return rs.regrouping == nil && !needMerging(rs.active) && !slices.ContainsFunc(feeds, isSlowAt(now)), nil
}

func (rs *Readers) hasReader(f *Feed) bool {
	return slices.ContainsFunc(rs.active, func(r *reader) bool { return r.serves(f) })
}

// dropFinished stops and drops the readers that have ended, or whose feeds are all gone. It returns
// the failure of one that has ended.
func (rs *Readers) dropFinished(feeds []*Feed) error {
	var failure error
	var kept []*reader
	for _, r := range rs.active {
		ended := wait.Closed(r.ended)
		if !ended && slices.ContainsFunc(feeds, r.serves) {
			kept = append(kept, r)
			continue
		}
		r.stop()
		// After ErrTruncated that partition is loaded again, and the others get a new reader.
		if ended && failure == nil && !errors.Is(r.failure, checkpoint.ErrTruncated) {
			failure = r.failure
		}
	}
	rs.active = kept
	return failure
}

// start starts a reader for feeds that have had all of their messages up to a sequence.
func (rs *Readers) start(ctx context.Context, feeds []*Feed, completeUpTo uint64) *reader {
	ctx, stop := context.WithCancel(ctx)
	r := &reader{
		config:      &rs.config,
		feeds:       feeds,
		byPartition: make([]*Feed, rs.config.Streams.Log.Partitions()),
		stop:        stop,
		ended:       make(chan struct{}),
	}
	for _, f := range feeds {
		r.byPartition[f.config.Partition] = f
	}
	from := startPosition(feeds, completeUpTo)
	r.at.Store(from.Seq)
	rs.running.Go(func() {
		r.failure = r.run(ctx, from)
		close(r.ended)
		rs.config.Changed.Raise()
	})
	return r
}
