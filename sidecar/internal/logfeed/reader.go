package logfeed

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wait"
	"github.com/nats-delayer/delayer/sidecar/internal/checkpoint"
)

// reader is one consumer of the log, for a fixed set of feeds. It runs on its own goroutine.
type reader struct {
	config *Config
	feeds  []*Feed
	// byPartition has the same feeds, and nil for the other partitions.
	byPartition []*Feed
	stop        context.CancelFunc

	// at is the sequence of the last message that the reader has passed on.
	at atomic.Uint64
	// connected is set once the server is sending to the reader.
	connected atomic.Bool
	// failure is set before ended is closed.
	failure error
	ended   chan struct{}
}

func (r *reader) serves(f *Feed) bool { return r.byPartition[f.config.Partition] == f }

// liveFeeds returns the feeds whose partitions have not stopped.
func (r *reader) liveFeeds() []*Feed {
	return slices.DeleteFunc(slices.Clone(r.feeds), (*Feed).stopped)
}

// startPosition returns the latest place from which a reader misses nothing for any of the feeds.
// That is always a message that one of them has had. The server sends it again, which proves that the
// log is still the same one.
func startPosition(feeds []*Feed, completeUpTo uint64) Position {
	positions := make([]Position, len(feeds))
	for i, f := range feeds {
		positions[i] = *f.last.Load()
	}
	slices.SortFunc(positions, func(a, b Position) int { return cmp.Compare(a.Seq, b.Seq) })
	start := positions[0]
	for _, position := range positions {
		if position.Seq <= completeUpTo {
			start = position
		}
	}
	return start
}

// run passes on the messages after a position, until the context ends.
func (r *reader) run(ctx context.Context, after Position) error {
	log := r.config.Streams.Log
	var partitions []int
	for _, f := range r.feeds {
		partitions = append(partitions, f.config.Partition)
	}
	return log.Read(ctx, streams.ReadOptions{
		Partitions:   partitions,
		AfterSeq:     after.Seq,
		AfterTime:    after.Time,
		Verify:       r.verify,
		MustRecreate: r.config.Isolated,
		Handle: func(partition int, m streams.LogMessage) {
			if partition >= 0 && partition < len(r.byPartition) && r.byPartition[partition] != nil {
				r.byPartition[partition].Push(ctx, &m)
			}
			r.at.Store(m.Seq)
		},
	})
}

// verify is called for each new consumer, which starts after lastSeq. A consumer skips a truncated
// part of the log without an error, so verify checks that no feed has lost anything that way.
func (r *reader) verify(ctx context.Context, lastSeq uint64) error {
	err := wait.Each(len(r.feeds), func(i int) error {
		f := r.feeds[i]
		err := r.config.Streams.RequireNotTruncated(ctx, f.config.Partition, max(lastSeq, f.LastSeq()))
		if errors.Is(err, checkpoint.ErrTruncated) {
			r.config.Warnings.Warn("the log was truncated past what this instance had read of a partition; "+
				"loading the partition again", "partition", f.config.Partition)
			f.config.Stop()
		}
		return err
	})
	if err != nil {
		return err
	}
	r.connected.Store(true)
	for _, f := range r.feeds {
		f.SetConnected()
	}
	return nil
}
