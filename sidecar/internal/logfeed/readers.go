package logfeed

import (
	"cmp"
	"context"
	"errors"
	"math"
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
	// pollInterval is how often the readers are looked at while a merge is waiting or under way.
	pollInterval = 20 * time.Millisecond
)

// Config is what Readers needs.
type Config struct {
	Streams checkpoint.Streams
	// Feeds returns the feeds of the partitions that are loaded, and whether more are loading.
	Feeds func() (feeds []*Feed, moreLoading bool)
	// Changed is raised whenever the result of Feeds changes.
	Changed wait.Signal
	// Isolated reports whether the instance has been out of touch since a time. The log may then have
	// been truncated past its consumers, which the server does not report.
	Isolated func(since time.Time) bool
	Warnings *health.Warnings
}

// Readers keeps every feed supplied by a reader. Its state belongs to the goroutine that calls Run.
//
// At rest there is one reader for all partitions, because the server checks each message against each
// consumer. Partitions that arrive get a reader of their own, so that they can catch up without holding
// the others back. Then a merged reader for all partitions starts beside the others, and replaces them
// once it has caught up.
type Readers struct {
	config  Config
	running sync.WaitGroup
	active  []*reader

	// merged is nil unless a merge is under way.
	merged *reader
	// mergeGoal is how far the active readers had come at the last look.
	mergeGoal uint64
	// mergeAfter is the earliest time for the next merge.
	mergeAfter time.Time
}

// NewReaders returns readers that start when Run is called.
func NewReaders(config Config) *Readers { return &Readers{config: config} }

// Run reads the log until the context ends or a reader fails.
func (rs *Readers) Run(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer rs.running.Wait()
	defer stop()
	for {
		stable, err := rs.arrange(ctx)
		if err != nil {
			return err
		}
		var poll <-chan time.Time
		if !stable {
			poll = time.After(pollInterval)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-rs.config.Changed:
			rs.mergeAfter = time.Now().Add(mergeDelay)
		case <-poll:
		}
	}
}

// arrange takes one step toward a single reader for all feeds. It reports true if there is nothing to
// do until the feeds change.
func (rs *Readers) arrange(ctx context.Context) (stable bool, _ error) {
	feeds, moreLoading := rs.config.Feeds()
	feeds = slices.DeleteFunc(feeds, (*Feed).stopped)
	if err := rs.dropFinished(feeds); err != nil {
		return false, err
	}
	unread := slices.DeleteFunc(slices.Clone(feeds), rs.hasReader)

	switch {
	case rs.merged != nil:
		rs.continueMerge(feeds, len(unread) > 0)
	case len(unread) > 0 && moreLoading:
		return true, nil // The partitions of one move share a reader, so it waits for them all.
	case len(unread) > 0:
		rs.active = append(rs.active, rs.start(ctx, unread, 0))
	case len(rs.active) == 0, len(rs.active) == 1 && len(rs.active[0].feeds) == len(feeds):
		return true, nil
	case time.Now().After(rs.mergeAfter) && allCaughtUp(feeds):
		rs.startMerge(ctx, feeds)
	}
	return false, nil
}

func (rs *Readers) hasReader(f *Feed) bool {
	return slices.ContainsFunc(rs.active, func(r *reader) bool { return r.serves(f) })
}

func allCaughtUp(feeds []*Feed) bool {
	return !slices.ContainsFunc(feeds, func(f *Feed) bool { return !f.CaughtUp() })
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

func (rs *Readers) startMerge(ctx context.Context, feeds []*Feed) {
	slowest := slices.MinFunc(rs.active, func(a, b *reader) int { return cmp.Compare(a.at.Load(), b.at.Load()) })
	rs.merged = rs.start(ctx, feeds, slowest.at.Load())
	rs.mergeGoal = math.MaxUint64
}

func (rs *Readers) continueMerge(feeds []*Feed, anyUnread bool) {
	merged := rs.merged
	lacksFeed := slices.ContainsFunc(feeds, func(f *Feed) bool { return !merged.serves(f) })
	switch {
	case anyUnread || lacksFeed || wait.Closed(merged.ended):
		merged.stop()
		rs.merged = nil
		rs.mergeAfter = time.Now().Add(mergeDelay)
	case merged.connected.Load() && merged.at.Load() >= rs.mergeGoal:
		for _, r := range rs.active {
			r.stop()
		}
		rs.active = []*reader{merged}
		rs.merged = nil
	default:
		rs.mergeGoal = 0
		for _, f := range merged.feeds {
			rs.mergeGoal = max(rs.mergeGoal, f.LastSeq())
		}
	}
}

// start starts a reader for feeds that have had all of their messages up to a sequence.
func (rs *Readers) start(ctx context.Context, feeds []*Feed, completeUpTo uint64) *reader {
	ctx, stop := context.WithCancel(ctx)
	r := &reader{config: &rs.config, feeds: feeds, stop: stop, ended: make(chan struct{})}
	from := startPosition(feeds, completeUpTo)
	r.at.Store(from.Seq)
	rs.running.Go(func() {
		r.failure = r.run(ctx, from)
		close(r.ended)
		rs.config.Changed.Raise()
	})
	return r
}
