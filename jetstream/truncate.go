package jetstream

import (
	"context"
	"errors"
	"fmt"
	"slices"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/nats-delayer/delayer/internal/natsx/election"
	"github.com/nats-delayer/delayer/internal/natsx/follow"
	"github.com/nats-delayer/delayer/internal/natsx/streams"
	"github.com/nats-delayer/delayer/internal/wait"
)

// Truncate removes every message before a sequence from the log.
//
// It removes nothing if the page store is less safe than the log, or if a sidecar has not yet read
// that far. In the second case, the error matches streams.ErrReaderBehind.
func (l *Log) Truncate(ctx context.Context, before uint64) error {
	if err := l.checkTruncation(ctx, before, ""); err != nil {
		return err
	}
	return purgeBefore(ctx, l.js, l.stream, "", before)
}

// TruncatePartition removes one partition's entries before the sequence position, and its records
// before the sequence lastRecord. The record at lastRecord stays, because the fence needs it.
//
// It makes the same checks as Truncate. It is far slower than Truncate, but it does not have to wait
// for the other partitions.
func (l *Log) TruncatePartition(ctx context.Context, partition int, position, lastRecord uint64) error {
	if err := l.checkTruncation(ctx, position, l.partitionFilter(partition)); err != nil {
		return err
	}
	d := l.layout.Names
	err := errors.Join(
		purgeBefore(ctx, l.js, l.stream, d.InPartition(partition, entryToken+".>"), position),
		purgeBefore(ctx, l.js, l.stream, l.PartitionWideSubject(partition), position),
		purgeBefore(ctx, l.js, l.stream, l.recordSubject(partition), lastRecord),
	)
	if partition == untransformedPartition {
		err = errors.Join(err, purgeBefore(ctx, l.js, l.stream, d.Publish(">"), position))
	}
	return err
}

// checkTruncation returns an error unless it is safe to remove the messages that match a filter and
// lie before a sequence. An empty filter matches every message.
func (l *Log) checkTruncation(ctx context.Context, before uint64, filter string) error {
	ctx, stop := wait.Timeout(ctx, "listing the log's consumers", storeTimeout)
	defer stop()
	if err := l.pages.checkStreams(ctx); err != nil {
		return err
	}

	// A consumer on a replica that is behind does not know what it has yet to read.
	info := &natsjs.StreamInfo{}
	if l.Replicated() {
		var err error
		if info, err = follow.Info(ctx, l.js, l.Name()); err != nil {
			return err
		}
	}

	var behind error
	consumers := l.stream.ListConsumers(ctx)
	for consumer := range consumers.Info() {
		// The consumer that reads only headers is for the sources, whose ledger says how much must stay.
		isSidecar := consumer.Config.Description == follow.ConsumerDescription && !consumer.Config.HeadersOnly
		isOnOldReplica := consumer.Cluster != nil && follow.IsBehind(info, consumer.Cluster.Leader)
		hasUnread := (consumer.NumPending > 0 || isOnOldReplica) && consumer.Delivered.Stream+1 < before
		if isSidecar && hasUnread && readsFilter(&consumer.Config, filter) {
			behind = streams.ErrReaderBehind
		}
	}
	return errors.Join(behind, consumers.Err())
}

// readsFilter reports whether a sidecar's consumer reads messages that match a partition's filter,
// or the empty filter.
func readsFilter(consumer *natsjs.ConsumerConfig, filter string) bool {
	readsEverything := consumer.FilterSubject == "" && len(consumer.FilterSubjects) == 0
	if filter == "" || readsEverything {
		return true
	}
	return consumer.FilterSubject == filter || slices.Contains(consumer.FilterSubjects, filter)
}

// purgeBefore removes a stream's messages that match a filter and lie before a sequence.
func purgeBefore(ctx context.Context, js natsjs.JetStream, stream natsjs.Stream, filter string, before uint64) error {
	// There is nothing before sequence 1, and the server would take a sequence of 0 to mean
	// everything.
	if before <= 1 {
		return nil
	}
	ctx, stop := wait.Timeout(ctx, "purging "+filter, storeTimeout)
	defer stop()
	if err := purge(ctx, js, stream, natsjs.WithPurgeSubject(filter), natsjs.WithPurgeSequence(before)); err != nil {
		return fmt.Errorf("truncating stream %s: %w", stream.CachedInfo().Config.Name, err)
	}
	return nil
}

// purge purges a stream. It fails as soon as an election has lost the request, because the checks that came before
// it may be out of date by then.
func purge(ctx context.Context, js natsjs.JetStream, stream natsjs.Stream, options ...natsjs.StreamPurgeOpt) error {
	_, err := election.Once(ctx, js, stream.CachedInfo().Config.Name, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, stream.Purge(ctx, options...)
	})
	return err
}
